function ok = cancelTaskFcn(cluster, task)
% Kill a task, or the communicating job that it is part of. True once the cluster has confirmed it.
ok = killInQdeck(cluster, task.Parent, struct('task', task.ID));
end
