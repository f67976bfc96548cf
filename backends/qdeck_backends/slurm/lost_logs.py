"""Looking for the logs of a job whose paths no listing showed. sacct has them only from 24.05."""

import re
from contextlib import suppress

from qdeck_backends.slurm import values
from qdeck_backends.slurm.accounting import Accounting
from qdeck_backends.slurm.commands import Tools
from qdeck_backends.slurm.directives import read_directives
from qdeck_backends.slurm.ids import raw_id
from qdeck_backends.slurm.logs import Owner, log_path
from qdeck_backends.slurm.options import Options
from qdeck_backends.slurm.submit_line import parse_submit_line, script_path
from qdeck_backends.transfer.remote_files import range_command, read_range
from qdeck_store.errors import NoAccounting, Refused
from qdeck_store.records import Job
from qdeck_store.text.safe import MAX_FILE_SIZE, decode

# A line of ~/.slurm/defaults, which the plugin cli_filter/user_defaults reads: [COMMAND:][CLUSTER:]OPTION=VALUE.
_USER_DEFAULT = re.compile(r"^[ \t]*((?:[^:=#\n]+:){0,2})(output|error)[ \t]*=[ \t]*(.*\S)", re.MULTILINE)


async def with_found_logs(tools: Tools, accounting: Accounting, job: Job) -> Job:
    """Tries each place where the paths could have been set, in sbatch's order, and takes a log that exists."""
    if not job.workdir:
        return job
    site = accounting.site
    variables = {name: value for name in ("output", "error") if (value := site.sbatch_default(name))}
    given, directives = await _own_options(tools, accounting, job)
    defaults = parse_user_defaults(await _text_of(tools, "~/.slurm/defaults"), site.name)
    usual = {"output": "slurm-%A_%a.out" if job.parent_id else "slurm-%j.out"}
    sources = (given, variables, directives, defaults, usual)
    stdout = await _first_that_exists(tools, job, [each["output"] for each in sources if each.get("output")])
    stderr = await _first_that_exists(tools, job, [each["error"] for each in sources if each.get("error")])
    return job._replace(stdout=stdout, stderr=stderr or stdout)


def parse_user_defaults(text: str, cluster: str | None) -> Options:
    options = {}
    for scope, name, value in _USER_DEFAULT.findall(text):
        *commands, place = [word.strip().lower() for word in scope.split(":")[:-1]] or ["*"]
        if commands in ([], ["*"], ["sbatch"]) and place in ("*", cluster, None if commands else "sbatch"):
            options[name] = value
    return options


async def _own_options(tools: Tools, accounting: Accounting, job: Job) -> tuple[Options, Options]:
    """Those on sbatch's command line, and those in the script."""
    line, script = None, None
    with suppress(NoAccounting):
        if row := await accounting.request_of(job):
            line, script = parse_submit_line(row["SubmitLine"], job), await accounting.batch_script(job)
    if line and not script and (path := script_path(line, job.workdir)):
        script = await _text_of(tools, path)
    return line.options if line else {}, read_directives(script or "")


async def _text_of(tools: Tools, path: str) -> str:
    try:
        return decode((await read_range(tools.transport, path, 0, MAX_FILE_SIZE)).data)
    except Refused:
        return ""


async def _first_that_exists(tools: Tools, job: Job, patterns: list[str]) -> str | None:
    owner = Owner(raw_id(job), job.name, job.user, next(iter(values.hosts(job.hosts)), None))
    paths = [path for pattern in patterns if (path := log_path(pattern, job.workdir or "", job.id, owner))]
    results = await tools.transport.run_all([range_command(path, 0, 0) for path in paths])
    return next((path for path, result in zip(paths, results, strict=True) if result.status == 0), None)
