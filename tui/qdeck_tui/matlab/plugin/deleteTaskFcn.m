function deleteTaskFcn(cluster, task)
% Kill a task that MATLAB is about to delete.
cancelTaskFcn(cluster, task);
end
