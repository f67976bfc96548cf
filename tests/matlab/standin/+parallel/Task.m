classdef Task < handle
    properties
        Error
        ID
        Parent
        SchedulerID = ''
    end
    methods
        function set(task, name, value)
            task.(name) = value;
        end
    end
end
