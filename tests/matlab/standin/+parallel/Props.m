classdef Props < handle
    % A stand-in for the third argument of a submit function.
    properties
        JobEnvironment = {'SITE_KEY', 'site-secret'}
        JobLocation
        LicenseNumber = ''
        LicenseWebID = 'web-id-secret'
        MatlabArguments = ' -parallel "two words"'
        MatlabExecutable = 'worker'
        NumberOfTasks
        StorageConstructor = 'makeFileStorageObject'
        StorageLocation
        UseMathworksHostedLicensing = 'true'
        UserToken = 'token-secret ''$x" \n %s'
    end
end
