function deleteJobFcn(cluster, job)
% Kill a job that MATLAB is about to delete.
cancelJobFcn(cluster, job);
end
