function [reply, problem] = askQdeck(cluster, job, request, secrets)
% Put a request about a job to qdeck. The problem is empty, or says why there is no reply.
% Paths travel in variables, so the command is the same under any login shell; secrets reach no file either.
if nargin < 4
    secrets = {};
end
request.folder = char(cluster.getJobFolder(job));
exchange = tempname();
mkdir(exchange);
tidy = onCleanup(@() forget(exchange));

file = fopen([exchange '/request.json'], 'w', 'n', 'UTF-8');
fprintf(file, '%s', jsonencode(request));
fclose(file);
setenv('QDECK_MATLAB_LAUNCHER', [fileparts(mfilename('fullpath')) '/qdeck.sh']);
setenv('QDECK_MATLAB_EXCHANGE', exchange);
setenv('QDECK_MATLAB_SECRETS', jsonencode(secrets));
[status, output] = system('/bin/sh "$QDECK_MATLAB_LAUNCHER" "$QDECK_MATLAB_EXCHANGE"');

reply = [];
problem = '';
if status == 0
    reply = jsondecode(fileread([exchange '/reply.json']));
elseif status == 126 || status == 127
    problem = ['qdeck has moved; run `qdeck matlab-plugin` again. ' strtrim(output)];
else
    problem = sprintf('%s (exit status %d)', strtrim(output), status);
end
end

function forget(exchange)
setenv('QDECK_MATLAB_SECRETS', '');
for name = {'/request.json', '/reply.json'}
    if exist([exchange name{1}], 'file')
        delete([exchange name{1}]);
    end
end
[~] = rmdir(exchange);
end
