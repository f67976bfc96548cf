function ok = killInQdeck(cluster, job, request)
% Kill the job, or the task that the request names. A failure is a warning.
ok = true;
known = cluster.getJobClusterData(job);
if isempty(known) || any(strcmp(known.state, {'finished', 'failed'}))
    return
end
request.action = 'cancel';
[~, problem] = askQdeck(cluster, job, request);
ok = isempty(problem);
if ~ok
    warning('qdeck:cancel', '%s', problem);
end
end
