function independentSubmitFcn(cluster, job, props)
% Submit an independent job through qdeck, as one array.
submitToQdeck(cluster, job, props, false);
end
