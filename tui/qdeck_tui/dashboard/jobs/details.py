"""Everything about one job, with the answer to the likeliest question first."""

import time

from qdeck.job_warnings import resumption
from qdeck_store.insight.attempts import attempts_summary, interruptions, run_summary
from qdeck_store.insight.failures import exit_codes
from qdeck_store.insight.sizing import memory_warning, sizing, time_warning
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import one_line
from qdeck_store.text.units import format_duration, format_size, plural
from qdeck_tui.dashboard.drawing import gauges
from qdeck_tui.dashboard.drawing.sheet import Sheet
from qdeck_tui.dashboard.drawing.spans import Line, Span, joined
from qdeck_tui.dashboard.jobs import answers, pipeline
from qdeck_tui.dashboard.jobs.columns import STATES, state_label, task_bar, task_counts
from qdeck_tui.dashboard.jobs.insights import Insight
from qdeck_tui.dashboard.session import DashboardSession

_MOST_RUNS = 5
_LONGEST_COMMAND = 240


def describe(job: Job, session: DashboardSession, insight: Insight, sheet: Sheet) -> None:
    now = session.as_of(job.cluster, time.time())
    native = "" if job.tasks or (job.native_state or job.state).lower() == job.state else job.native_state
    state = [*state_label(job.state), Span(f" {native}", "dim")]
    sheet.add([Span(job.ref, "info bold")], [Span(job.name or "", "bold")], state)
    if job.cluster in session.incomplete:
        sheet.say(f"This is from a listing of {job.cluster} that is incomplete.", "warn")
    elif session.is_stale(job.cluster) and not job.state.is_final:
        sheet.say(f"This is how it stood at {gauges.clock(now)}; {job.cluster} has not been read since.", "warn")
    sheet.gap()
    if job.tasks:
        counts = ([Span(f"{number:,} {state}", STATES[state][1])] for state, number in task_counts(job.tasks))
        sheet.add(task_bar(job.tasks, 20), *counts)
    if job.state.is_waiting or insight.causes.explanation:
        answers.why_waiting(job, insight, sheet)
    elif job.state is not State.FAILED:
        sheet.say(insight.causes.blocked or job.reason, "dim")
    answers.why_failed(job, insight, sheet)
    answers.warnings(job, insight, sheet)
    origin = session.provenance_of(job)
    sheet.say(origin.results_note, "warn")
    measured = insight.measured
    # CPU time is set against the run time up to when it was measured.
    measured_at = session.on_its_clock(job.cluster, insight.asked_at) if insight.asked_at else now
    size = sizing(measured, insight.usage, min(now, measured_at), insight.longest_run)
    peak = None if insight.usage.includes_cache else size.peak_memory
    for warning in (None if job.tasks else time_warning(job, now), memory_warning(measured, peak)):
        sheet.say(warning, "bad bold")
    sheet.gap()
    if kept := session.kept.get(job.uid):
        sheet.facts(*(("Notebook" if each.is_notebook else f"Port {each.port}", each.url) for each in kept.forwards))
    if job.started_at is None:
        pipeline.draw(job, session, sheet)
    if sheet.is_short:
        answers.right_size(job, insight, size, sheet)
    _facts(job, now, sheet)
    if job.started_at is not None:
        pipeline.draw(job, session, sheet)
    if not sheet.is_short:
        answers.right_size(job, insight, size, sheet)
    answers.use_over_time(insight, sheet)
    _runs(job, sheet)
    if (explanation := insight.causes.explanation) and explanation.details:
        sheet.heading("The scheduler says")
        sheet.say("\n".join(explanation.details), "dim")
    if job.command or job.workdir or job.stdout or job.url:
        sheet.heading("Files")
    sheet.facts(
        ("Command", job.command and one_line(job.command, _LONGEST_COMMAND)),
        ("Folder", job.workdir),
        ("Output", _within(job.stdout, job.workdir)),
        ("Errors", _within(job.stderr, job.workdir) if job.stderr != job.stdout else None),
        ("URL", job.url),
        ("Commit", origin.code),
        ("Results", None if origin.results_note else origin.whereabouts),
    )
    sheet.say(insight.error, "dim")


def _facts(job: Job, now: float, sheet: Sheet) -> None:
    size = [
        plural(job.slots, "slot") if job.slots else "",
        plural(job.nodes, "node") if job.nodes and job.nodes > 1 else "",
        format_size(job.memory) if job.memory else "",
        plural(job.gpus, f"{job.gpu_type or ''} GPU".strip()) if job.gpus else "",
    ]
    sheet.facts(
        ("Each task" if job.tasks else "Size", joined(([Span(part)] for part in size if part), " · ")),
        ("Time", _time(job, now)),
        ("Queue", job.queue),
        ("Account", job.account),
        ("QOS", job.qos),
        ("Reserved", job.reservation),
        ("User", job.user),
        ("Hosts", job.hosts),
        *((label, gauges.clock(at) if at else None) for label, at in _moments(job)),
        ("Exit code", exit_codes(job)),
        ("Attempts", attempts_summary(job)),
        ("Resumed", resumption(job)),
    )


def _runs(job: Job, sheet: Sheet) -> None:
    if not interruptions(job) or not (runs := job.runs):
        return
    sheet.heading("Runs" if len(runs) <= _MOST_RUNS else f"The last {_MOST_RUNS} runs")
    for run in runs[-_MOST_RUNS:]:
        start = gauges.clock(run.started_at) if run.started_at else "At an unknown time"
        sheet.say(f"{start}: {run_summary(run) or 'started'}")


def _moments(job: Job) -> list[tuple[str, float | None]]:
    return [("Submitted", job.submitted_at), ("Started", job.started_at), ("Ended", job.ended_at)]


def _time(job: Job, now: float) -> Line:
    elapsed = None if job.state.is_waiting else job.elapsed(now)
    limit = [Span(f" of {format_duration(job.time_limit)}", "dim")] if job.time_limit else []
    if elapsed is None:
        return [Span(f"up to {format_duration(job.time_limit)}")] if job.time_limit else []
    spent = Span(gauges.ticking(elapsed) if job.state is State.RUNNING else format_duration(elapsed))
    return [*gauges.bar(elapsed, job.time_limit, 8), Span(" "), spent, *limit] if limit and not job.tasks else [spent]


def _within(path: str | None, folder: str | None) -> str | None:
    return path.removeprefix(f"{folder}/") if path and folder else path
