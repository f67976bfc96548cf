% For each byte on stdin, runs statements.txt and prints `out`, the last warning and any error as JSON.
while ~isempty(fread(stdin, 1))
    out = [];
    failure = '';
    lastwarn('');
    try
        eval(fileread('statements.txt'));
    catch caught
        failure = caught.message;
    end
    disp(jsonencode(struct('out', {out}, 'warning', lastwarn(), 'error', failure)));
    fflush(stdout);
end
