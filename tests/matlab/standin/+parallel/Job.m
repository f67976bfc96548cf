classdef Job < handle
    properties
        ClusterData
        ID
        Name
        Tasks
    end
end
