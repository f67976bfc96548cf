"""The functions of `import qdeck`. Like the commands, they only take arguments, call a use case and give its answer."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Unpack

from qdeck import (
    checking,
    cluster_defaults,
    cluster_setup,
    controlling,
    daemon_control,
    deleting,
    fetching,
    fields,
    forwarding,
    freshness,
    listing,
    notebooks,
    operating,
    refs,
    remote_files,
    running,
    shells,
    spending,
    ssh_access,
    standing,
    submitting,
    tabulating,
    tidying,
    waiting,
)
from qdeck.calling import Duration, StrPath, as_written, python_session, seconds
from qdeck.cleaning import Cleaning
from qdeck.handle import Job, act_on, handle, handles, record_of, to_follow, wait_for
from qdeck.keywords import JobKeys, ShellKeys, Sizes
from qdeck.result_rows import ResultFields
from qdeck.session import Session
from qdeck_daemon.rpc.client import OnProgress, OnPrompt
from qdeck_store import records
from qdeck_store.answers import Clutter, Placement, Spending
from qdeck_store.errors import Refused, UsageError
from qdeck_store.profile import TargetKind
from qdeck_store.ranges import each_task

# A program and its arguments, or a shell line.
Command = Sequence[StrPath | float] | str
# Jobs or their REFs, singly or in lists.
Jobs = Job | str | Iterable[Job | str]


def submit(
    command: Command | None = None,
    *,
    cluster: str | None = None,
    file: StrPath | None = None,
    progress: OnProgress | None = None,
    **keys: Unpack[JobKeys],
) -> Job:
    """Submit a command, or a `file`: a TOML job file or a script of the scheduler's own kind. Keywords override it."""
    with python_session() as session:
        return _submit(session, _job_request(command, file, keys), cluster, progress)


def run(
    command: Command | None = None,
    *,
    cluster: str | None = None,
    file: StrPath | None = None,
    detach: bool = False,
    progress: OnProgress | None = None,
    **keys: Unpack[JobKeys],
) -> Job:
    """Submit a job on a snapshot of the current project. Unless `detach`, wait for its end and for its results."""
    with python_session() as session:
        job = _submit(session, running.in_project(_job_request(command, file, keys)), cluster, progress)
        if detach:
            return job
        ended, *_ = waiting.wait(session, _records(session, [job, job.other_refs]))
        brought = running.bring_results(session, ended, progress)
        notes = [*job.notes, *([brought.note] if brought and brought.note else [])]
        return handle(session, ended, notes, job.other_refs)


def _submit(session: Session, request: submitting.JobRequest, cluster: str | None, progress: OnProgress | None) -> Job:
    submitted = submitting.submit(session, *request.on(session, cluster), progress)
    submitted.raise_if_rejected()
    first, *others = submitted.jobs
    return handle(session, first, submitted.notes, [other.ref for other in others])


def preview(
    command: Command | None = None, *, cluster: str | None = None, file: StrPath | None = None, **keys: Unpack[JobKeys]
) -> str:
    """Exactly what `submit` would send."""
    with python_session() as session:
        return submitting.preview(session, *_job_request(command, file, keys).on(session, cluster))


def where(
    command: Command | None = None, *, cluster: str | None = None, file: StrPath | None = None, **keys: Unpack[JobKeys]
) -> list[Placement]:
    """Every queue, ranked for a job, which needs no command."""
    with python_session() as session:
        return submitting.where(session, _job_request(command, file, keys), cluster)


def _job_request(command: Command | None, file: StrPath | None, keys: JobKeys) -> submitting.JobRequest:
    written = as_written({"command": command, **keys})
    return submitting.JobRequest.read(None if file is None else Path(file), written)


def job(ref: str) -> Job:
    """The newest job for `CLUSTER:ID`, a bare id that only one cluster has, `last`, or a live job's name."""
    with python_session() as session:
        return handle(session, refs.in_full(session, fetching.job_to_fetch(session, str(ref))))


def jobs(
    filter: str = "",
    *,
    cluster: str | None = None,
    all: bool = False,
    tasks: bool = False,
    user: str | None = None,
    account: str | None = None,
) -> list[Job]:
    """Live jobs, oldest first. With a filter, or `all`, ended ones too. `tasks` unfolds arrays.

    With `user` or `account`, the clusters are asked for a colleague's or a group's jobs.
    """
    with python_session() as session:
        found = listing.jobs(session, filter, cluster, with_ended=all, tasks=tasks, user=user, account=account)
        return handles(session, each_task(found.jobs))


def history(
    filter: str = "", *, cluster: str | None = None, since: Duration | None = None, limit: int | None = None
) -> list[Job]:
    """Jobs that have ended, newest first."""
    with python_session() as session:
        return handles(session, listing.history(session, filter, cluster, within=seconds(since), limit=limit))


def results(job: Job | str, *, file: StrPath | None = None, progress: OnProgress | None = None) -> list[ResultFields]:
    """Each task's parameters, state, time and memory, and the values in the JSON file that it wrote."""
    with python_session() as session:
        return tabulating.results(session, record_of(session, job), None if file is None else os.fspath(file), progress)


def wait(*jobs: Jobs, timeout: Duration | None = None) -> list[Job]:
    """The jobs once all have ended, whatever their outcomes. Raises WaitTimeout."""
    with python_session() as session:
        return wait_for(session, _records(session, jobs), timeout)


def kill(*jobs: Jobs) -> list[Job]:
    """Kill many jobs with few scheduler commands. All are tried, and an error then names each that failed."""
    return _act("kill", jobs)


def hold(*jobs: Jobs) -> list[Job]:
    return _act("hold", jobs)


def release(*jobs: Jobs) -> list[Job]:
    return _act("release", jobs)


def clear(*jobs: Jobs) -> list[Job]:
    return _act("clear", jobs)


def delete(*jobs: Jobs) -> None:
    """Remove finished jobs from a cloud account, with their logs and their folders, fetched or not."""
    with python_session() as session:
        controlling.raise_failures(deleting.delete(session, _records(session, jobs)))


def restart(
    *jobs: Jobs,
    failed: bool = False,
    cause: str | None = None,
    filter: str | None = None,
    downstream: bool = False,
    same_code: bool = False,
    fresh: bool = False,
    overwrite: bool = False,
    **sizes: Unpack[Sizes],
) -> list[Job]:
    """Run jobs again, keeping the dependencies among them, and give the jobs to follow."""
    how = controlling.parse_restart(
        as_written(sizes),
        failed=failed,
        cause=cause,
        job_filter=filter,
        downstream=downstream,
        same_code=same_code,
        fresh=fresh,
        overwrite=overwrite,
    )
    with python_session() as session:
        return to_follow(session, controlling.restart(session, _records(session, jobs), how))


def _act(verb: str, jobs: Sequence[Jobs]) -> list[Job]:
    with python_session() as session:
        return act_on(session, verb, _records(session, jobs))


def _records(session: Session, jobs: Sequence[Jobs]) -> list[records.Job]:
    """Each job once, in the order given."""
    named = [each for group in jobs for each in ([group] if isinstance(group, Job | str) else group)]
    found = (record_of(session, each) for each in named)
    return list({record.uid: record for record in found}.values())


def shell(*, cluster: str | None = None, node: str | None = None, keep: bool = False, **keys: Unpack[ShellKeys]) -> int:
    """Lend this process's terminal to a new interactive job, or to a cloud pool's node. Gives its exit status."""
    if node and (keys or keep):
        raise UsageError(
            "A shell on a node that you name can't also take a size, or be kept. Leave out one or the other."
        )
    with python_session() as session:
        name = session.cluster(cluster).name
        place = shells.Place.on_node(name, node) if node else shells.Place.new_job(name, as_written(keys), keep=keep)
        return shells.open_shell(session, place)


def notebook(
    *, cluster: str | None = None, progress: OnProgress | None = None, **keys: Unpack[JobKeys]
) -> notebooks.Notebook:
    """Start JupyterLab in a job with the current project, or find the one that runs, and wait until it answers."""
    with python_session() as session:
        name, spec = notebooks.plan(session, submitting.JobRequest.read(None, as_written(keys)), cluster)
        found = notebooks.find(session, name, spec) or submitting.submit(session, name, spec, progress).jobs[0]
        return notebooks.connect(session, found)


def forwards() -> list[forwarding.ForwardFields]:
    with python_session() as session:
        return forwarding.listed(session)


def ssh_config(*, install: bool = False) -> str:
    """The block for ~/.ssh/config. With `install`, that file is made to include it."""
    with python_session() as session:
        if install:
            ssh_access.install(session)
        return ssh_access.config_block(session)


def ssh(cluster: str | None = None, command: Sequence[str] | str = ()) -> int:
    """Lend this process's terminal, or its input and output, to the login node. Gives the exit status."""
    with python_session() as session:
        words = [command] if isinstance(command, str) else command
        return shells.on_login_host(session, session.cluster(cluster).name, words)


def ls(path: str) -> list[remote_files.FileFields]:
    """`path` is CLUSTER:PATH or REF/PATH, here and in the functions that follow."""
    with python_session() as session:
        return remote_files.ls(session, path)


def du(path: str, *, timeout: Duration = remote_files.USUAL_DEADLINE) -> list[remote_files.FileFields]:
    """Largest first. A folder that was not measured in time has no size."""
    with python_session() as session:
        return remote_files.ls(session, path, seconds(timeout))


def cat(path: str) -> bytes:
    with python_session() as session:
        return b"".join(remote_files.cat(session, path))


def get(path: str, to: StrPath = ".", *, overwrite: bool = False, progress: OnProgress | None = None) -> list[Path]:
    """Gives the copies' paths. Raises Refused if any file did not come."""
    with python_session() as session:
        target = os.path.expanduser(to)
        answers = list(remote_files.get(session, [path], target, overwrite=overwrite, progress=progress))
        remote_files.raise_if_incomplete(answers)
        return [copy for each in answers for copy in each.paths]


def put(source: StrPath, to: str, *, overwrite: bool = False, progress: OnProgress | None = None) -> list[str]:
    """Gives the copies' paths on the cluster."""
    with python_session() as session:
        return remote_files.put(session, [os.path.expanduser(source)], to, overwrite=overwrite, progress=progress)


def rm(*paths: str) -> list[str]:
    """Gives the paths that were removed."""
    with python_session() as session:
        return remote_files.rm(session, paths)


def clean(
    cluster: str | None = None, *, older: Duration | None = None, unfetched: bool = False, dry_run: bool = False
) -> list[Clutter]:
    """Remove qdeck's job folders, snapshots and environments. Gives them all, with those that it kept."""
    with python_session() as session:
        cleaning = Cleaning(cluster, seconds(older), unfetched)
        found, failures = cleaning.find(session)
        if not dry_run:
            found, more_failures = cleaning.remove(session, found)
            failures += more_failures
        if failures:
            raise Refused("\n".join(failures))
        return found


def clusters() -> list[fields.ClusterFields]:
    with python_session() as session:
        return [fields.cluster_fields(cluster) for cluster in freshness.polled(session).values()]


def slots(cluster: str | None = None) -> list[fields.NodeFields]:
    with python_session() as session:
        return listing.nodes(session, cluster)


def pools(cluster: str | None = None) -> list[fields.PoolFields]:
    with python_session() as session:
        return listing.pools(session, cluster)


def limits(cluster: str | None = None) -> list[standing.LimitFields]:
    """Your limits, allocations, fair share and reservations, and coming maintenance. It asks the clusters."""
    with python_session() as session:
        return [standing.limit_fields(limit, stale=stale) for limit, stale in standing.limits(session, cluster)]


def usage(since: Duration = spending.USUAL_SPAN, *, cluster: str | None = None) -> list[Spending]:
    """Core-hours, GPU-hours and waste, by cluster, account and job name."""
    with python_session() as session:
        return spending.spending(session, seconds(since) or 0, cluster)


def scratch(cluster: str | None = None) -> list[fields.ScratchFields]:
    with python_session() as session:
        return listing.scratch(session, cluster)


def leftovers(
    cluster: str | None = None, *, remove: bool = False, results_too: bool = False
) -> list[tidying.LeftoverFields]:
    """What your finished jobs left on scratch. `remove` removes the folders that qdeck made."""
    with python_session() as session:
        found = tidying.find_leftovers(session, cluster)
        if remove:
            found, failures = tidying.remove_leftovers(session, found, results_too=results_too)
            if failures:
                raise Refused("\n".join(failures))
        return found


def alerts(limit: int = 50) -> list[listing.AlertFields]:
    with python_session() as session:
        return listing.alerts(session, limit)


def status() -> listing.Overview:
    """Counts of jobs, and the clusters in trouble. It never starts the daemon."""
    with python_session() as session:
        return listing.overview(session.paths)


def refresh(cluster: str | None = None) -> dict[str, str | None]:
    """Poll now. Gives each cluster's error, or None where it answered."""
    with python_session() as session:
        return freshness.refresh(session, cluster and session.cluster(cluster).name)


def change_pool(operation: str, pool: str, /, *, file: StrPath | None = None, **settings: Any) -> str:
    """Do what `qdeck pools OPERATION CLUSTER:POOL` does, and give a sentence on what happened."""
    return _operate(TargetKind.POOL, operation, pool, file, settings)


def change_node(operation: str, node: str, /, *, file: StrPath | None = None, **settings: Any) -> str:
    """Do what `qdeck nodes OPERATION CLUSTER:NODE` does, and give a sentence on what happened."""
    return _operate(TargetKind.NODE, operation, node, file, settings)


def _operate(target: TargetKind, name: str, ref: str, file: StrPath | None, settings: dict[str, Any]) -> str:
    cluster, subject = operating.split_name(ref, target)
    with python_session() as session:
        operation = operating.find_operation(session, cluster, target, name)
        call = operating.checked_call(cluster, operation, subject, as_written(settings), Path(file) if file else None)
        return operating.operate(session, operation, call)


def add_cluster(name: str, /, *, ask: OnPrompt | None = None, **keys: Any) -> fields.ClusterFields:
    """Add a cluster with these config keys. Without `scheduler`, logs in and finds out which one answers."""
    with python_session() as session:
        cluster_setup.add_cluster(session, name, as_written(keys), ask)
    with python_session() as session:
        cluster_setup.await_first_poll(session, name)
        return fields.cluster_fields(session.cluster(name))


def set_defaults(cluster: str, /, **keys: Unpack[ShellKeys]) -> str:
    """Set what every job on a cluster asks for, such as an account. `unset` names defaults to take out."""
    with python_session() as session:
        return cluster_defaults.set_defaults(session, cluster, as_written(keys))


def rename_cluster(old: str, new: str) -> str:
    with python_session() as session:
        return cluster_setup.rename_cluster(session, old, new)


def remove_cluster(name: str) -> str:
    with python_session() as session:
        return cluster_setup.remove_cluster(session, name)


def login(cluster: str | None = None, *, ask: OnPrompt | None = None) -> str:
    """`ask` is given each Prompt, and gives the answer, or None to give up."""
    with python_session() as session:
        return cluster_setup.login(session, cluster, ask)


def logout(cluster: str | None = None) -> str:
    with python_session() as session:
        return cluster_setup.logout(session, cluster)


def doctor(cluster: str | None = None, *, run_jobs: bool = False) -> list[checking.CheckFields]:
    with python_session() as session:
        return [check for checks in checking.doctor(session, cluster, run_jobs=run_jobs) for check in checks]


def daemon_status() -> daemon_control.DaemonFields:
    with python_session() as session:
        return daemon_control.daemon_status(session)


def start_daemon() -> int:
    """Gives its pid. Any call that needs the daemon starts it, so this is rarely needed."""
    with python_session() as session:
        return daemon_control.start_daemon(session)


def stop_daemon() -> bool:
    """Says whether it was running. Jobs keep running, and open shells close."""
    with python_session() as session:
        return daemon_control.stop_daemon(session)


def install_daemon() -> str:
    """Write the file that has it start at login. Gives sentences on how to switch that on."""
    with python_session() as session:
        return daemon_control.install_daemon(session)
