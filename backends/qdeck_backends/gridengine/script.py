"""The sh that Grid Engine runs: qdeck's shared job script, and what must come before it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from qdeck_backends.gridengine.directives import Directives, lines_of, read
from qdeck_backends.gridengine.ids import Array
from qdeck_backends.gridengine.settings import Settings
from qdeck_backends.gridengine.site import Site
from qdeck_backends.jobscript import Dialect, job_body, quote, quote_all
from qdeck_backends.jobscript.command import exports, secrets_file
from qdeck_backends.jobscript.environment import environment_file
from qdeck_backends.jobscript.native import as_script
from qdeck_backends.jobscript.reruns import whole_array_exports
from qdeck_backends.transport.sh_files import sh_file
from qdeck_store.jobfile.task_ranges import parse_runs
from qdeck_store.spec import JobSpec

# Exit status 99 makes Grid Engine run a job again and 100 leaves it in Eqw. A command's 99 and 100 leave as these.
STAND_INS = {227: 99, 228: 100}
TASK_VARIABLE = "SGE_TASK_ID"
_LONGEST_ARGUMENT = 1000
_ARRAY_VARIABLES = {"SGE_TASK_FIRST": "first", "SGE_TASK_LAST": "bound", "SGE_TASK_STEPSIZE": "step"}
# PATH arrives as SGE_O_PATH.
_SET_BY_QSUB = re.compile(
    r"PATH|ARC|ENVIRONMENT|NHOSTS|NQUEUES|NSLOTS|PE|PE_HOSTFILE|QUEUE|REQNAME|REQUEST|RESTARTED|JOB_(?:ID|NAME|SCRIPT)"
    r"|(?:SGE|QRSH)_\w+"
)


class Dependency(NamedTuple):
    number: str
    task: int | None
    # How many tasks must have succeeded; 0 if that is not known.
    successes: int
    # As qacct's -b takes it: no record of this job started earlier.
    since: str
    # Of a job that qdeck submitted: its tag, and a pattern for what follows that in the names of its records.
    tag: str = ""
    records: str = ""


def dialect(settings: Settings, *, is_warned: bool) -> Dialect:
    """A job that gets no warning from s_rt times itself."""
    return Dialect(
        job_id="$qdeck_ge_id",
        task_id="$qdeck_ge_index",
        slots="${NSLOTS:-1}",
        hosts='if [ "${PE_HOSTFILE-}" ]; then awk \'!seen[$1]++ { print $1 }\' "$PE_HOSTFILE"; else hostname; fi',
        mpi=settings.mpi_launcher,
        on_host='qrsh -inherit -V "$qdeck_host"',
        # 8.1.9 ends a job without waiting for `qrsh -inherit` tasks on its first host. If one is not yet cleared away,
        # that host ignores the job's next run, which stays in Rt for good.
        starts_first_shard_itself=True,
        requeue="exit 99",
        time_limit="${qdeck_ge_limit-}",
        warning_signals=("USR1",) if is_warned else (),
        # 8.1.9 takes s_rt as the hard limit of a job that it runs again.
        dies_at_warning="${qdeck_ge_rerun-}" if is_warned else "",
        warns_of_suspension=True,
        # After its warning Grid Engine holds back the hard limit for 90 s.
        awaits_limit=not is_warned,
        marks=("JOB_ID", "SGE_TASK_ID", "SGE_ROOT", "SGE_CELL", "HOSTNAME"),
        stop_signals=("USR2", "TERM"),
        before_exit=sh_file(__package__, "before_exit").rstrip(),
        # Under h_vmem a command fails by itself for lack of memory, which only accounting's figures show.
        exit_is_final='[ "$qdeck_status" -eq 0 ] || [ -z "$qdeck_ge_sized" ] || [ "$(ulimit -v)" = unlimited ]',
    )


def check_of(after: Sequence[Dependency], site: Site) -> str:
    """The sh that ends a job unless all its predecessors succeeded. The login host can run it too."""
    lines = [f"qdeck_ge_masters={'-m' if site.has_master_filter else ''} qdeck_ge_flush={site.flush_time + 1}"]
    for each in after:
        words = [each.number, str(each.task or ""), str(each.successes), each.since, each.tag, each.records]
        lines.append(f"qdeck_ge_after {quote_all(words)}")
    return sh_file(__package__, "after") + "\n".join([*lines, ""])


def prelude(spec: JobSpec, private_folder: str, array: Array | None, check: str) -> str:
    text = f"qdeck_ge_dir={quote(private_folder)}\n" + sh_file(__package__, "start")
    if spec.memory or "h_vmem" in " ".join([*spec.directives, spec.native or ""]):
        text += "qdeck_ge_sized=1\n"
    if spec.scratch:
        text += "qdeck_ge_began=$(date +%s)\n"
    if array and array.indexes:
        runs = " ".join(f"{len(run)} {run.start} {run.step}" for run in parse_runs(array.indexes))
        text += f"qdeck_ge_runs={quote(runs)}\n" + sh_file(__package__, "index")
    elif array:
        text += "qdeck_ge_index=$SGE_TASK_ID\n"
    text += check
    if spec.scratch:
        text += f"qdeck_ge_asked={spec.time or ''}\n" + sh_file(__package__, "time_left")
    if has_secrets(spec):
        text += '. "$qdeck_ge_dir/secrets" || exit\n'
    return text


def has_secrets(spec: JobSpec) -> bool:
    """qdeck's own script gets the login environment in the same file. A qsub script gets what qsub gives it."""
    return spec.native is None or bool(spec.pass_env)


def secrets(spec: JobSpec, login: Mapping[str, str]) -> str:
    """Variables given to qsub would show in `qstat -j`, to every user of the cluster."""
    named = read(lines_of(spec)).variables
    carried = {name: value for name, value in login.items() if not (_SET_BY_QSUB.fullmatch(name) or name in named)}
    return environment_file(carried) + secrets_file(spec.secrets)


def needs_wrapper(spec: JobSpec, array: Array | None) -> bool:
    """Whether a native script can't simply be handed to qsub."""
    # Grid Engine keeps a job's arguments in a file of one setting a line.
    has_awkward_args = any(len(each) > _LONGEST_ARGUMENT or not each.isprintable() for each in spec.args)
    return bool(spec.after or spec.env or spec.pass_env or array or has_awkward_args)


def native_launcher(spec: JobSpec, directives: Directives, array: Array | None) -> str:
    """Lines that follow the prelude, and start the copy of a native script."""
    lines = [] if "PATH" in spec.pass_env else ["PATH=$qdeck_ge_path"]
    lines += exports(spec)
    if array:
        lines.append('export QDECK_TASK_ID="$qdeck_ge_index" SGE_TASK_ID="$qdeck_ge_index"')
        lines += whole_array_exports(replace(spec, whole_array=spec.whole_array or spec.array), _ARRAY_VARIABLES)
    words = ["exec", quote_all(_shell_of(spec, directives)), '"$qdeck_ge_dir/script"', *map(quote, spec.args)]
    return "\n".join([*lines, " ".join(words), ""])


def around_native(spec: JobSpec, directives: Directives, settings: Settings, tag: str, folder: str) -> str:
    """Lines that follow the prelude, and run a qsub script for each of a task's rows, where Grid Engine starts it."""
    lines = [] if "PATH" in spec.pass_env else ["PATH=$qdeck_ge_path"]
    lines += whole_array_exports(spec, _ARRAY_VARIABLES)
    text = f"#!{' '.join(_shell_of(spec, directives))}\n{spec.native}" if "-S" in directives.options else spec.native
    runnable = replace(as_script(spec), script=text, parallel=None)
    own = replace(dialect(settings, is_warned=False), task_variable=TASK_VARIABLE)
    return "\n".join([*lines, job_body(runnable, own, tag=tag, folder=quote(folder), enters_folder=False)])


def _shell_of(spec: JobSpec, directives: Directives) -> list[str]:
    first = (spec.native or "").partition("\n")[0]
    shell = first[2:].strip().split(None, 1) if first.startswith("#!") else []
    if named := directives.options.get("-S"):
        shell = [re.sub(r"^[^/]*:", "", named.partition(",")[0])]
    return shell or ["/bin/sh"]
