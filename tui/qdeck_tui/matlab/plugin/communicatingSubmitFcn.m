function communicatingSubmitFcn(cluster, job, props)
% Submit a communicating job through qdeck, with an MPI rank for each worker.
submitToQdeck(cluster, job, props, true);
end
