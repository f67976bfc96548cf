function ok = cancelJobFcn(cluster, job)
% Kill a job. True once the cluster has confirmed it.
ok = killInQdeck(cluster, job, struct());
end
