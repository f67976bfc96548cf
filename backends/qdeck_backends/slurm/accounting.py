"""Finished jobs, as sacct records them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from qdeck_backends.slurm import ids, values
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.federation import REVOKED
from qdeck_backends.slurm.jobs import tag_in
from qdeck_backends.slurm.logs import Owner, log_path
from qdeck_backends.slurm.runs import RecordedRun, as_earlier_runs, runs_by_job
from qdeck_backends.slurm.site import Site
from qdeck_backends.slurm.states import HIDDEN_BY_SACCT, Ending, JobReport, ending, exit_status, job_state
from qdeck_backends.slurm.submit_line import recorded_command
from qdeck_backends.slurm.tables import AccountingTable, Row
from qdeck_backends.transport.base import CommandFailed, Result, batches
from qdeck_store.bad_records import PARSING_ERRORS, as_recorded, is_unreadable
from qdeck_store.errors import BadReply, NoAccounting
from qdeck_store.ranges import IdSet
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.dependencies import after_failed_dependency

FIELDS = (
    "JobID",
    "JobIDRaw",
    "State",
    "ExitCode",
    "JobName",
    "User",
    "Partition",
    "ReqCPUS",
    "AllocCPUS",
    "ReqTRES",
    "AllocTRES",
    "Timelimit",
    "Submit",
    "Start",
    "End",
    "NodeList",
    "Comment",
    "WorkDir",
    "DerivedExitCode",
    "Account",
    "QOS",
    "Reservation",
)
STEP_FIELDS = (
    "JobID",
    "State",
    "ExitCode",
    "DerivedExitCode",
    "JobName",
    "User",
    "WorkDir",
    "Submit",
    "Start",
    "End",
    "NodeList",
    "AllocTRES",
    "TotalCPU",
    "TRESUsageInTot",
    "NTasks",
    "ReqCPUS",
    "Partition",
)
_IDS_IN_A_REQUEST = 5000
_TASKS_ASKED_SINGLY = 200
# Without states, sacct skips jobs that were always held.
_ENDINGS = "--state=BF,CA,CD,DL,F,NF,OOM,PR,TO,RQ,RS,RV"
_TOO_WIDE = b"Too wide of a date range"
_NARROWEST_WINDOW = 300
_WINDOWS_IN_A_REQUEST = 20
# How far apart the parts of one submit may be dated, in seconds.
_ONE_SUBMIT = 2
_SCRIPT_HEADING = re.compile(r"^Batch Script for \S+\n-{20,}\n", re.MULTILINE)
# sbatch's own options, each with at most one value, up to the one that makes an array.
_ARRAY_OPTION = re.compile(
    r"\S*sbatch(?: (?!--wrap)(?:--[\w-]+=\S*|-[\w-]+(?: [^\s-]\S*)?))*? (?:--array[= ]|-a ?)([\d,:-]+)(?:%\d+)?(?: |$)"
)
_DEPENDENCY_OPTION = re.compile(r" (?:--dependency[= ]|-d ?)(after\S+)")


class Accounting:
    def __init__(self, tools: Tools, site: Site) -> None:
        self._tools, self.site = tools, site
        self._submit_line = ("SubmitLine",) if site.has_submit_lines else ()
        self._fields = FIELDS + self._submit_line + (("StdOut", "StdErr") if site.release >= (24, 5) else ())
        # The longest stretch of time that the site's MaxQueryTimeRange may allow.
        self._window = math.inf

    async def runs(self, jobs: Sequence[Job]) -> dict[str, list[RecordedRun]]:
        """With their steps."""
        return runs_by_job(await self._rows_of([job.id for job in jobs], STEP_FIELDS + self._submit_line))

    async def outcomes(self, jobs: Sequence[Job]) -> list[JobReport]:
        counts = Counter(job.parent_id for job in jobs)
        asked = [_asked_as(job, counts[job.parent_id]) for job in jobs]
        runs = runs_by_job(await self._rows_of(asked, self._fields, "-X"))
        recorded, arrays = self._reports(runs), _by_array(runs)
        is_over: dict[tuple[str | None, float | None], bool] = {}
        found = []
        wanted = IdSet(job.id for job in jobs)
        ranges = [recorded.pop(job_id) for job_id, report in list(recorded.items()) if report.job.task_count]
        recorded |= {job.id: report._replace(job=job) for report in ranges for job in wanted.within([report.job])}
        named = IdSet(recorded)
        rows = [
            (row, asked_id)
            for job, asked_id in zip(jobs, asked, strict=True)
            for row in (named.cut(job) if job.task_count else [job])
        ]
        for job, asked_id in rows:
            # 24.11 records the parts of a heterogeneous job that never started under their raw ids.
            if report := recorded.get(job.id) or recorded.get(job.extra or ""):
                found.append(_outcome(job, report))
            elif asked_id == job.parent_id and job.started_at is None:
                if (array := (job.parent_id, job.submitted_at)) not in is_over:
                    is_over[array] = _is_over(asked_id, _of_submit(job, arrays[asked_id]))
                if is_over[array]:
                    found.append(_unrecorded_task(job, ids.JobId(job.id, job.parent_id, job.task_id, job.task_count)))
        return list(filter(None, found))

    async def ended_tasks(self, arrays: Sequence[Job]) -> list[JobReport]:
        rows = await self._rows_of([array.id for array in arrays], self._fields, "-X")
        recorded = _by_array(runs_by_job(rows))
        ended: list[JobReport] = []
        for array in arrays:
            own = _of_submit(array, recorded[array.id])
            tasks = self._reports(own)
            ended += (report for report in tasks.values() if report.job.state.is_final)
            if _is_over(array.id, own):
                ended += _unrecorded_tasks(array.id, next(iter(own.values()))[-1].row["SubmitLine"], tasks)
        return ended

    async def ended_since(self, since: float, user: str | None) -> list[JobReport]:
        rows = await self._rows_since(since, self._fields, f"--user={user}" if user else "--allusers")
        ended = [report for report in self._reports(runs_by_job(rows)).values() if report.job.state.is_final]
        return [_unless_cut_off(report, since) for report in ended]

    async def ended_with_cpu_time(self, since: float, user: str) -> list[Job]:
        """sacct adds up a job's CPU time only if it is asked for the steps too."""
        fields = (*FIELDS, "TotalCPU", "TRESUsageInTot", "NTasks")
        rows = await self._rows_since(since, fields, f"--user={user}", with_steps=True)
        jobs = (report.job for report in self._reports(runs_by_job(rows)).values())
        return list(
            jobs if self.site.measures_usage else (job._replace(cpu_time=None, earlier_runs=()) for job in jobs)
        )

    async def find(self, tag: str, since: float, user: str) -> list[Job]:
        """Many sites don't record comments, but the command line that set one is kept from 21.08 on."""
        rows = await self._rows_since(since - 60, self._fields, f"--user={user}")
        tagged = [row for row in rows if tag in row["Comment"] or tag in row["SubmitLine"]]
        return [report.job for report in self._reports(runs_by_job(tagged)).values()]

    async def request_of(self, job: Job) -> Row:
        """The record of a job, or of one task of its array, with all that is kept of its request. Empty if none."""
        whole = job.parent_id or job.id
        rows = await self._rows_of([whole], (*self._fields, "Constraints"), "-X")
        # A later job may have taken the id.
        earliest = (job.submitted_at or 0) - _ONE_SUBMIT
        latest = (job.ended_at or math.inf) + _ONE_SUBMIT
        own = [
            row
            for row in rows
            if job.user in (None, row["User"])
            and job.workdir in (None, row["WorkDir"])
            and earliest <= (values.number(row["Submit"]) or 0) <= latest
        ]
        return own[-1] if own else {}

    async def batch_script(self, job: Job) -> str | None:
        """Where the site stores scripts, and has this one."""
        if not self.site.stores_scripts:
            return None
        result = await self._tools.run(slurm("sacct", "--batch-script", f"--jobs={job.parent_id or job.id}"))
        scripts = _SCRIPT_HEADING.split(result.stdout.decode("utf-8", "surrogateescape"))
        return scripts[-1].rstrip("\n") + "\n" if result.status == 0 and scripts[-1].startswith("#!") else None

    def _reports(self, runs: Mapping[str, Sequence[RecordedRun]]) -> dict[str, JobReport]:
        return parse_jobs(runs, hides_high_codes=self.site.hides_high_codes)

    async def _rows_of(self, job_ids: Sequence[str], fields: Sequence[str], *options: str) -> list[Row]:
        federation = self.site.federation
        anywhere = [job_id for job_id in job_ids if federation.is_origin_of(job_id)]
        here = [job_id for job_id in job_ids if not federation.is_origin_of(job_id)]
        tables = [
            AccountingTable("sacct", fields, *where, *options, "--duplicates", f"--jobs={','.join(batch)}")
            for where, wanted in (((), here), ((federation.everywhere,), anywhere))
            for batch in batches(wanted, _IDS_IN_A_REQUEST)
        ]
        return await self._rows(tables)

    async def _rows_since(
        self, since: float, fields: Sequence[str], whose: str, *, with_steps: bool = False
    ) -> list[Row]:
        # sacct can leave out a job of the current second, so the last request may lack one from just before `since`.
        seconds = max(1, math.ceil(self._tools.transport.clock.now() - since) + 1)
        rows: list[Row] = []
        covered = 0
        # The first request finds out alone whether the window is allowed.
        at_once = 1
        while covered < seconds:
            window = int(min(seconds - covered, self._window))
            ends = range(covered, seconds, window)[:at_once]
            tables = [
                _window(fields, [whose, *([] if with_steps else ["-X"])], end, min(end + window, seconds))
                for end in ends
            ]
            try:
                rows += await self._rows(tables)
            except CommandFailed as error:
                if _TOO_WIDE not in error.result.stderr or window < _NARROWEST_WINDOW:
                    raise
                self._window = window // 2
            else:
                covered, at_once = ends[-1] + window, _WINDOWS_IN_A_REQUEST
        federation = self.site.federation
        if moved := {row["JobID"] for row in rows if row["State"] == REVOKED and federation.is_origin_of(row["JobID"])}:
            rows += await self._rows_of(sorted(moved), fields, "-X")
        # A job that ended where two windows meet is in both.
        return list({(row["JobID"], row["Submit"], row["State"]): row for row in rows}.values())

    async def _rows(self, tables: Sequence[AccountingTable]) -> list[Row]:
        if not self.site.has_accounting:
            raise NoAccounting("This Slurm keeps no accounting.")
        results = await self._tools.run_all([table.command for table in tables])
        rows = [row for table, result in zip(tables, results, strict=True) for row in table.rows(_output(result))]
        for row in rows:
            row.setdefault("SubmitLine", "")
        return rows


def _window(fields: Sequence[str], options: Sequence[str], end: int, start: int) -> AccountingTable:
    """In seconds before now, so that time zones don't matter. Asked for newest first, windows leave no gap."""
    times = [f"--starttime=now-{start}", f"--endtime=now-{end}" if end else "--endtime=now"]
    return AccountingTable("sacct", fields, *options, "--duplicates", *times, _ENDINGS)


def _unless_cut_off(report: JobReport, since: float) -> JobReport:
    """A job that dates from before the window, or was requeued in it, may have runs that the window lacks."""
    job = report.job
    if job.started_at is None or (not job.restarts and (job.submitted_at or 0) > since + _ONE_SUBMIT):
        return report
    return report._replace(job=job._replace(earlier_runs=None, restarts=job.restarts or None))


def _asked_as(job: Job, tasks_asked: int) -> str:
    """A task that waited in a range is found only under its array."""
    if job.parent_id is None:
        return job.id
    if "+" in job.id:
        return ids.raw_id(job)
    return job.id if job.extra and tasks_asked <= _TASKS_ASKED_SINGLY else job.parent_id


def _output(result: Result) -> bytes:
    if result.status == 127 or b"accounting storage is disabled" in result.stderr:
        raise NoAccounting(f"sacct can't be used here: {result.complaint}")
    return result.output("sacct")


def _outcome(job: Job, report: JobReport) -> JobReport | None:
    recorded = report.job
    if not recorded.state.is_final:
        return None
    if is_unreadable(recorded):
        return report
    # An older job with this id, or a run before a requeue, was submitted and over before what was last seen.
    too_old = (recorded.submitted_at or math.inf) < (job.submitted_at or 0) - 1
    if too_old or (recorded.ended_at or math.inf) < (job.started_at or 0) or job.user not in (None, recorded.user):
        return None
    recorded = recorded._replace(id=job.id, parent_id=job.parent_id, task_id=job.task_id)
    if not recorded.restarts and (recorded.submitted_at or 0) > (job.submitted_at or math.inf) + _ONE_SUBMIT:
        # A later job that has taken the id, which the daemon tells by its time and its having no earlier run.
        return report._replace(job=recorded._replace(restarts=0))
    ran_again = any(run.started_at == job.started_at for run in recorded.earlier_runs or ())
    if job.started_at is not None and not ran_again:
        # Just after the end sacct may name only the first node.
        recorded = recorded._replace(nodes=job.nodes, hosts=job.hosts, started_at=job.started_at)
    return report._replace(job=recorded._replace(restarts=max(job.restarts or 0, recorded.restarts or 0)))


def _by_array(runs: Mapping[str, list[RecordedRun]]) -> dict[str, dict[str, list[RecordedRun]]]:
    arrays: dict[str, dict[str, list[RecordedRun]]] = defaultdict(dict)
    for listed_id, own in runs.items():
        if not listed_id.isdigit():
            arrays[ids.job_number(listed_id)][listed_id] = own
    return arrays


def _of_submit(job: Job, tasks: Mapping[str, list[RecordedRun]]) -> dict[str, list[RecordedRun]]:
    """Without the tasks of another array that had this id. `job` may be dated by a task's requeue."""
    own = [runs for runs in tasks.values() if job.user in (None, runs[0].row["User"])]
    if submitted_at := job.submitted_at:
        dated = [runs for runs in own if any(abs(run.submitted_at - submitted_at) <= _ONE_SUBMIT for run in runs)]
        own = dated or [
            runs for runs in own if runs[-1].submitted_at < submitted_at and runs[-1].leads_to(submitted_at)
        ]
    first = max((runs[0].submitted_at for runs in own), default=math.inf)
    return {listed_id: runs for listed_id, runs in tasks.items() if abs(runs[0].submitted_at - first) <= _ONE_SUBMIT}


def _is_over(array_id: str, tasks: Mapping[str, Sequence[RecordedRun]]) -> bool:
    """Whether every task that ever started is recorded as ended. The last to leave the queue has the array's id."""
    rows = [runs[-1].row for runs in tasks.values()]
    has_last = any(row["JobIDRaw"] == array_id and "_" in row["JobID"] for row in rows)
    return has_last and all(job_state(row["State"]).is_final for row in rows)


def _unrecorded_tasks(array_id: str, submit_line: str, recorded: Mapping[str, JobReport]) -> Iterator[JobReport]:
    """Slurm keeps nothing of a waiting task that is cancelled out of its array, so the command line is all there is."""
    submitted: list[ids.JobId] = []
    if option := _ARRAY_OPTION.match(submit_line):
        with suppress(BadReply):
            submitted = ids.expand(f"{array_id}_[{option[1]}]")
    if recorded and all(map(IdSet(each.id for each in submitted).covers, recorded)):
        sibling = min((report.job for report in recorded.values()), key=lambda job: job.submitted_at or math.inf)
        yield from map(JobReport, IdSet(recorded).outside(_unrecorded_task(sibling, each).job for each in submitted))


def _unrecorded_task(like: Job, task: ids.JobId) -> JobReport:
    shared = {key: getattr(like, key) for key in ("name", "user", "queue", "submitted_at", "tag", "workdir")}
    reason = "It left the queue without starting, and Slurm keeps no record of such a task."
    return JobReport(Job(state=State.CANCELLED, reason=reason, restarts=0, **task._asdict(), **shared))


def parse_jobs(runs: Mapping[str, Sequence[RecordedRun]], *, hides_high_codes: bool) -> dict[str, JobReport]:
    """A task's own record beats a range that still names it."""
    reports = {each.job.id: each for key in runs if "[" not in key for each in _read(runs[key], hides_high_codes)}
    lists = [listed for key in reversed(list(runs)) if "[" in key and (listed := _read(runs[key], hides_high_codes))]
    taken = defaultdict(list)
    for report in reports.values() if lists else ():
        taken[report.job.parent_id].append(report.job.id)
    for listed in lists:
        known = IdSet(taken[listed[0].job.parent_id])
        left = {job.id: each._replace(job=job) for each in listed for job in known.outside([each.job])}
        taken[listed[0].job.parent_id] += left
        reports |= left
    return reports


def _read(runs: Sequence[RecordedRun], hides_high_codes: bool) -> list[JobReport]:
    try:
        return _jobs(runs, hides_high_codes)
    except PARSING_ERRORS as error:
        return [JobReport(as_recorded(job)) for job in ids.unreadable_jobs(runs[-1].row["JobID"], error)]


def _jobs(runs: Sequence[RecordedRun], hides_high_codes: bool) -> list[JobReport]:
    *earlier, latest = runs
    row = latest.row
    state, hosts = job_state(row["State"]), values.text(row["NodeList"])
    end_facts = ending(row["State"], row["ExitCode"], bool(hosts)) if state.is_final else Ending()
    nodes, memory, gpus = values.resources(row["AllocTRES"] or row["ReqTRES"])
    shared = Job(
        "",
        state,
        name=row["JobName"],
        user=row["User"],
        native_state=row["State"].partition(" ")[0],
        queue=row["Partition"],
        slots=values.number(row["AllocCPUS"]) or values.number(row["ReqCPUS"]),
        nodes=nodes,
        memory=memory,
        time_limit=values.time_limit(row["Timelimit"]),
        gpus=gpus,
        gpu_type=values.gpu_type(row["AllocTRES"] or row["ReqTRES"]),
        account=row["Account"] or None,
        qos=row["QOS"] or None,
        reservation=row["Reservation"] or None,
        submitted_at=values.number(row["Submit"]),
        started_at=latest.started_at,
        ended_at=latest.ended_at,
        hosts=hosts,
        restarts=len(earlier),
        cpu_time=values.duration(row.get("TotalCPU", "")) if latest.steps else None,
        tag=tag_in(row["Comment"]),
        workdir=row["WorkDir"] or None,
        earlier_runs=as_earlier_runs(earlier),
        other_exit_code=end_facts.exit_code + HIDDEN_BY_SACCT if hides_high_codes and end_facts.exit_code else None,
        **end_facts._asdict(),
    )
    if submit_line := row.get("SubmitLine"):
        like_its_tasks = shared._replace(parent_id=row["JobID"].rpartition("_")[0] or None)
        shared = shared._replace(command=recorded_command(submit_line, like_its_tasks))
        after = _DEPENDENCY_OPTION.search(submit_line)
        shared = shared._replace(after=values.dependency_ids(after[1]) if after else None)
        # Slurm names whoever cancels a job, unless it did so itself.
        if row["State"] == "CANCELLED" and not hosts and after:
            named = shared.after or ()
            shared = shared._replace(reason=after_failed_dependency(named if len(named) == 1 else ()))
    worst_step = exit_status(row["DerivedExitCode"])
    return [JobReport(_with_id(shared, row, each), worst_step) for each in ids.expand(ids.whole_part(row["JobID"]))]


def _with_id(shared: Job, row: Row, job_id: ids.JobId) -> Job:
    raw = None if "[" in row["JobID"] else row["JobIDRaw"]
    job = shared._replace(**job_id._asdict(), extra=raw if job_id.parent_id else None)
    if not row.get("StdOut"):
        return job
    owner = Owner(raw, job.name, job.user, next(iter(values.hosts(job.hosts)), None))
    stdout, stderr = (
        log_path(row[key] or row["StdOut"], row["WorkDir"], job.id, owner) for key in ("StdOut", "StdErr")
    )
    return job._replace(stdout=stdout, stderr=stderr)
