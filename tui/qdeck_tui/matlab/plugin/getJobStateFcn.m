function state = getJobStateFcn(cluster, job, state)
% A job's state. It is finished or failed only when the results are here; with no answer, the last state stands.
known = cluster.getJobClusterData(job);
if isempty(known)
    return
end
if any(strcmp(known.state, {'finished', 'failed'}))
    state = known.state;
    return
end

[reply, problem] = askQdeck(cluster, job, struct('action', 'state'));
if ~isempty(problem)
    reply = struct('state', known.state, 'note', problem);
end
state = reply.state;
isNews = ~isempty(reply.note) && ~strcmp(reply.note, known.note);
if isNews || ~strcmp(state, known.state) || isempty(reply.note) ~= isempty(known.note)
    known.state = state;
    known.note = reply.note;
    cluster.setJobClusterData(job, known);
end
if isNews
    warning('qdeck:state', '%s', reply.note);
end
end
