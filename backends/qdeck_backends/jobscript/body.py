"""The body of a job's script: the functions in sh/ that the job needs, and the values that they work from."""

from qdeck_backends.jobscript import command, rows, staging
from qdeck_backends.jobscript.dialect import Dialect
from qdeck_backends.jobscript.folders import TEMPORARY_ROOT
from qdeck_backends.jobscript.library import function, library, settings
from qdeck_backends.jobscript.limits import warning_lead
from qdeck_backends.jobscript.quoting import digest, quote
from qdeck_backends.jobscript.record import record_name
from qdeck_store.errors import UsageError
from qdeck_store.spec import JobSpec, Parallel

MAX_PORTS = 1000


def job_body(
    spec: JobSpec,
    dialect: Dialect,
    *,
    tag: str,
    folder: str | None = None,
    scratch: str = TEMPORARY_ROOT,
    enters_folder: bool = True,
) -> str:
    """The sh that goes under a scheduler's directives. `folder` and `scratch` are sh words."""
    _check(spec, dialect)
    enter = [f"cd {folder} || exit"] if folder and enters_folder else []
    variables = f'export QDECK_JOB_ID="{dialect.job_id}" QDECK_SLOTS="{dialect.slots or spec.slots or 1}"'
    lines = [*enter, variables + (f' QDECK_TASK_ID="{dialect.task_id}"' if spec.array else "")]
    if spec.sweep:
        lines.append(f'export {rows.SCHEDULERS_TASK}="$QDECK_TASK_ID" QDECK_FOLDER="$PWD"')
    lines += [*_record(spec, dialect, tag, is_launched=False), "qdeck_note_start"]
    lines += rows.loading(spec, dialect, tag, folder)
    if spec.parallel is Parallel.SHARDS:
        lines += [function("qdeck_list_hosts", dialect.hosts or "uname -n"), library("hosts")]
        if dialect.shard is None:
            shard = [*(enter or ['cd "$QDECK_FOLDER" || exit']), *_record(spec, dialect, tag, is_launched=True)]
            shard += _supervised(spec, dialect, tag, scratch, is_launched=True)
            script = _text(["{", *_own_lines(spec, dialect, is_supervised=True), *shard, "}"])
            return _text([_shard_printer(script), *lines, *_conductor(spec, dialect, tag)])
        lines.append(f'export QDECK_SHARD="{dialect.shard}"')
    lines += _supervised(spec, dialect, tag, scratch, is_launched=False) if spec.scratch else _plain(spec, dialect)
    return _text([*_own_lines(spec, dialect, is_supervised=spec.scratch is not None), *lines])


def _own_lines(spec: JobSpec, dialect: Dialect, is_supervised: bool) -> list[str]:
    """What the user asked for. It goes first, where a reader of the preview looks."""
    run = f"{'exec' if is_supervised else 'qdeck_exec'} {command.command_line(spec, dialect)}"
    return [
        *rows.summary(spec),
        function("qdeck_command", *rows.entering(spec, dialect), *command.exports(spec), run),
        *(staging.patterns(spec, spec.scratch) if spec.scratch else []),
        *command.script_printer(spec),
        "",
        ': "The rest is code from qdeck, which runs the job above."',
        *rows.definitions(spec),
    ]


def _check(spec: JobSpec, dialect: Dialect) -> None:
    rows.check(spec)
    if spec.parallel is Parallel.MPI and dialect.mpi is None:
        raise UsageError("parallel: this cluster can't run mpi jobs.")
    if spec.options.get(command.MPIEXEC_OPTION.name) and spec.parallel is not Parallel.MPI:
        raise UsageError('mpiexec: only a job with parallel = "mpi" has a launcher.')
    if spec.parallel is Parallel.SHARDS and dialect.on_host is None and dialect.shard is None:
        raise UsageError("parallel: this cluster can't run shards.")
    if (spec.ports or 0) > MAX_PORTS:
        raise UsageError(f"ports: {spec.ports} is more than the limit of {MAX_PORTS}.")
    if spec.scratch and spec.scratch.resubmit and dialect.requeue is None:
        raise UsageError("resubmit: a job on this cluster can't queue itself again.")
    may_spread = spec.parallel is Parallel.MPI and dialect.hosts and spec.nodes != 1 and (spec.slots or 1) > 1
    if spec.scratch and spec.parallel is not Parallel.SHARDS and (may_spread or (spec.nodes or 1) > 1):
        raise UsageError('scratch: only shards are staged on several nodes; set nodes = 1 or parallel = "shards".')


def _record(spec: JobSpec, dialect: Dialect, tag: str, is_launched: bool) -> list[str]:
    is_sharded = spec.parallel is Parallel.SHARDS
    rank = dialect.shard if is_sharded and dialect.shard and dialect.hosts else dialect.rank
    is_final = None if is_launched or rank else dialect.exit_is_final
    task = rows.SCHEDULERS_TASK if spec.sweep else "QDECK_TASK_ID"
    name = quote(record_name(tag, "")) + f'"${task}"' if spec.array else quote(record_name(tag, None))
    return [
        f'qdeck_record="$PWD"/{name} qdeck_rank="{rank}"',
        settings(is_launched=is_launched, shares_record=is_sharded or bool(rank)),
        settings(array=staging.program_name(spec) if spec.array else None),
        function("qdeck_carry_record", dialect.carry_record or ":"),
        function("qdeck_before_exit", (not is_launched and dialect.before_exit) or ":"),
        library("record"),
        *([library("final")] if is_final else []),
        function("qdeck_is_final", f"qdeck_is_undisturbed && {{ {is_final}; }}" if is_final else "false"),
    ]


def _sampling(spec: JobSpec, dialect: Dialect) -> list[str]:
    if not dialect.keeps_samples:
        return [function("qdeck_record_sample", ":")]
    values = settings(gpu_count=spec.gpus or 0, marks=" ".join(dialect.marks))
    return [values, library("sample"), library("record_samples")]


def _plain(spec: JobSpec, dialect: Dialect) -> list[str]:
    return [
        *_ports(spec),
        *command.write_script(spec),
        *_sampling(spec, dialect),
        library("plain"),
        *(["qdeck_catch_signals", *_each_row(spec, "qdeck_run_plain_row")] if spec.sweep else ["qdeck_run_plain"]),
        "qdeck_exit",
    ]


def _each_row(spec: JobSpec, run: str) -> list[str]:
    if not spec.sweep:
        return [run]
    return [*rows.in_own_folder(spec, run), "qdeck_run_pack" if spec.pack else "qdeck_run_row"]


def _supervised(spec: JobSpec, dialect: Dialect, tag: str, scratch: str, is_launched: bool) -> list[str]:
    """The command under a script that stays. A launched shard leaves the time limit and the ending to its conductor."""
    return [
        *_ports(spec),
        *command.write_script(spec),
        *_events(spec, dialect, tag, is_launched),
        *_sampling(spec, dialect),
        library("supervise"),
        *(staging.lines(spec, spec.scratch, dialect, scratch, is_launched) if spec.scratch else []),
        "qdeck_listen",
        *(["qdeck_watch_lifeline"] if is_launched else []),
        *(_each_row(spec, "qdeck_run_staged") if spec.scratch else ["qdeck_supervise"]),
        "qdeck_finish",
    ]


def _shard_printer(script: str) -> str:
    end = f"SHARD_{digest(script)}"
    return f"qdeck_shard_script() {{\n  cat <<'{end}'\n{script}{end}\n}}"


def _conductor(spec: JobSpec, dialect: Dialect, tag: str) -> list[str]:
    start = f'{dialect.on_host} "$@"'
    if dialect.starts_first_shard_itself:
        start = f'if [ "$qdeck_index" -eq 0 ]; then "$@"; else {start}; fi'
    return [
        "unset QDECK_SHARD",
        function("qdeck_on_host", start),
        *_events(spec, dialect, tag, is_launched=False),
        library("shards"),
        "qdeck_listen",
        *_each_row(spec, "qdeck_run_shards"),
        "qdeck_finish",
    ]


def _events(spec: JobSpec, dialect: Dialect, tag: str, is_launched: bool) -> list[str]:
    heeds_limit = spec.scratch is not None and not is_launched
    limit = f'qdeck_limit="{dialect.time_limit}"; : "${{qdeck_limit:={spec.time or ""}}}"'
    per_shard = ".shard-$QDECK_SHARD" if spec.parallel is Parallel.SHARDS and dialect.shard else ""
    return [
        'export QDECK_FOLDER="$PWD"',
        settings(
            tag=tag,
            lead=warning_lead(spec.time),
            # Slurm looks at time limits twice a minute.
            patience=dialect.awaits_limit and (120 if dialect.warning_signals else 30),
            resubmits=spec.scratch.resubmit if spec.scratch else 0,
        ),
        settings(
            warning_signals=" ".join(dialect.warning_signals) if heeds_limit else None,
            warns_of_suspension=dialect.warns_of_suspension,
            stop_signals=" ".join(dialect.stop_signals),
        ),
        limit if heeds_limit else "qdeck_limit=",
        f'qdeck_dies_at_warning="{dialect.dies_at_warning}"',
        f'qdeck_store="$QDECK_FOLDER/{staging.store_name(spec)}{per_shard}"',
        function("qdeck_requeue", (heeds_limit and dialect.requeue) or ":"),
        function("qdeck_ends_at", (heeds_limit and dialect.ends_at) or ":"),
        library("events"),
    ]


def _ports(spec: JobSpec) -> list[str]:
    return [settings(port_count=spec.ports), library("ports")] if spec.ports else []


def _text(lines: list[str]) -> str:
    return "\n".join(lines) + "\n"
