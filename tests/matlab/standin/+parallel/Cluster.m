classdef Cluster < handle
    % A stand-in for a generic cluster, with the members that a plugin may use.
    properties
        AdditionalProperties
        ClusterMatlabRoot = ''
        HasSharedFilesystem = false
        JobStorageLocation
        NumThreads = 1
        OperatingSystem = 'unix'
    end
    methods
        function folder = getJobFolder(cluster, job)
            folder = sprintf('%s/Job%d', cluster.JobStorageLocation, job.ID);
        end
        function folder = getJobFolderOnCluster(cluster, job)
            folder = cluster.getJobFolder(job);
        end
        function data = getJobClusterData(~, job)
            data = job.ClusterData;
        end
        function setJobClusterData(~, job, data)
            job.ClusterData = data;
        end
    end
end
