"""A job as a table row."""

from collections.abc import Sequence

from qdeck_store.insight.failures import exit_codes
from qdeck_store.insight.sizing import NEAR_LIMIT
from qdeck_store.records import Job
from qdeck_store.states import Cause, Health, State
from qdeck_store.text.units import plural
from qdeck_tui.dashboard.drawing import gauges
from qdeck_tui.dashboard.drawing.spans import Line, Span, plain
from qdeck_tui.dashboard.table.columns import Column, Context

# Each state has a glyph of its own, so that none is told by colour alone.
STATES = {
    State.RUNNING: ("●", "ok"),
    State.ERROR: ("▲", "bad"),
    State.PENDING: ("○", "warn"),
    State.HELD: ("‖", "mark"),
    State.SUSPENDED: ("◐", "mark"),
    State.FINISHING: ("◕", "info"),
    State.UNKNOWN: ("?", "dim"),
    State.FAILED: ("✗", "bad"),
    State.CANCELLED: ("⊘", "dim"),
    State.ENDED: ("□", "dim"),
    State.SUCCEEDED: ("✓", "key"),
}
WARNING_MARK = "!"
# Of a job that has a notebook, a kept shell or a forward.
KEPT_MARK = "⇄"
_MOST_PARAMETERS = 12


def state_label(state: State) -> Line:
    glyph, tone = STATES[state]
    return [Span(f"{glyph} {state}", tone)]


def task_counts(tasks: dict[str, int]) -> list[tuple[State, int]]:
    return [(state, tasks[state]) for state in State if tasks.get(state)]


def task_bar(tasks: dict[str, int], width: int) -> Line:
    """Finished tasks first, so that it fills like a progress bar."""
    amounts: dict[str, int] = {}
    for state, number in sorted(task_counts(tasks), key=lambda each: (not each[0].is_final, each[0].is_waiting)):
        tone = "faint" if state in (State.PENDING, State.HELD) else STATES[state][1]
        amounts[tone] = amounts.get(tone, 0) + number
    return gauges.stacked_bar(amounts, width)


def _ago(moment: float | None, job: Job, context: Context) -> Line:
    return gauges.ago(moment, context.session.on_its_clock(job.cluster, context.now))


def _outcome(job: Job) -> str | None:
    """In a few words, how a job failed."""
    if job.cause and job.cause not in (Cause.EXIT_CODE, Cause.SIGNAL):
        return job.cause.replace("-", " ")
    return f"signal {job.signal}" if job.signal else f"exit {exit_codes(job)}" if job.exit_code else None


def _id(job: Job, context: Context) -> Line:
    if job.parent_uid:
        return [Span("  └ ", "faint"), Span(job.id, "dim")]
    return [Span(("▾ " if job.uid in context.unfolded else "▸ ") if job.tasks else "  ", "key"), Span(job.id)]


def _state(job: Job, context: Context) -> Line:
    if doing := context.session.busy.get(job.uid):
        return [Span(f"… {doing}", "info")]
    if not job.state.is_final and context.session.is_stale(job.cluster):
        # Its cluster's first listing is still coming.
        cluster = context.session.clusters.get(job.cluster)
        is_arriving = cluster and cluster.health is Health.CONNECTING and cluster.name in context.session.incomplete
        return [Span(f"◌ {job.state} ", "dim"), *([] if is_arriving else [Span("stale", "warn")])]
    if job.warnings:
        # In the glyph's place, as the column has no room to spare.
        return [Span(f"{WARNING_MARK} ", "warn bold"), Span(job.state, "bad" if job.state is State.FAILED else "warn")]
    return state_label(job.state)


def _time(job: Job, context: Context) -> Line:
    elapsed = job.elapsed(context.session.as_of(job.cluster, context.now))
    if elapsed is None or job.state is not State.RUNNING:
        return gauges.duration(None if job.state.is_waiting else elapsed)
    near_limit = job.time_limit and not job.tasks and elapsed >= NEAR_LIMIT * job.time_limit
    return [Span(f"{gauges.ticking(elapsed):>5}", "bad bold" if near_limit else "")]


def _name(job: Job, context: Context) -> Line:
    mark = [Span(f"{KEPT_MARK} ", "info bold")] if job.uid in context.session.kept else []
    return [*mark, *plain(job.name, "dim" if job.state.is_final else "bold")]


def _info(job: Job, context: Context) -> Line:
    if (kept := context.session.kept.get(job.uid)) and job.state is State.RUNNING:
        return [Span(", ".join(kept.words), "info"), Span(f" {job.hosts or ''}", "dim")]
    if job.tasks:
        done = sum(number for state, number in task_counts(job.tasks) if state.is_final)
        trouble = [(state, job.tasks[state]) for state in (State.FAILED, State.ERROR) if job.tasks.get(state)]
        flags = [Span(f" {STATES[state][0]}{number:,}", "bad") for state, number in trouble]
        return [*task_bar(job.tasks, 6), Span(f" {done:,}/{sum(job.tasks.values()):,}", "dim"), *flags]
    if job.task_count:
        return [Span(plural(job.task_count, "task")), Span(f" {job.reason or ''}", "dim")]
    if job.state is State.FAILED:
        return [Span(_outcome(job) or job.reason or "", "bad")]
    if job.warnings:
        return [Span(plural(len(job.warnings), "warning"), "warn")]
    if job.state is State.RUNNING or job.state is State.SUCCEEDED:
        return [Span(job.hosts or "", "dim")]
    return [Span(job.reason or "", "bad" if job.state is State.ERROR else "dim")]


COLUMNS = (
    Column("cluster", lambda job, _: [Span(job.cluster, "info")], least=10, most=20),
    Column("id", _id, "  ID", least=13, most=40, keeps_end=True),
    Column("name", _name, least=14, most=48),
    Column("state", _state),
    Column("user", lambda job, _: plain(job.user, "dim"), rank=6, least=8, most=16),
    Column("queue", lambda job, _: plain(job.queue), rank=3, least=8, most=20),
    Column("account", lambda job, _: plain(job.account), rank=10, least=8, most=20, optional=True),
    Column("qos", lambda job, _: plain(job.qos), rank=10, least=8, most=16),
    Column("reservation", lambda job, _: plain(job.reservation), rank=11, least=11, most=20, optional=True),
    Column("slots", lambda job, _: gauges.count(job.slots), right=True, rank=2),
    Column("nodes", lambda job, _: gauges.count(job.nodes), right=True, rank=9),
    Column("gpus", lambda job, _: gauges.count(job.gpus or None), right=True, rank=7, optional=True),
    Column("gpu_type", lambda job, _: plain(job.gpu_type), "GPU TYPE", rank=10, least=8, most=16, optional=True),
    Column("memory", lambda job, _: gauges.size(job.memory), "MEM", right=True, rank=4),
    Column("time", _time, right=True, ticks=True),
    Column("limit", lambda job, _: gauges.duration(job.time_limit, "dim"), right=True, rank=5),
    Column("priority", lambda job, _: gauges.count(job.priority), right=True, rank=8),
    Column("submitted", lambda job, at: _ago(job.submitted_at, job, at), right=True, rank=8, ticks=True),
    Column("ended", lambda job, at: _ago(job.ended_at or job.left_at, job, at), right=True, rank=1, ticks=True),
    Column("hosts", lambda job, _: plain(job.hosts), rank=8, least=10, most=30),
    Column("reason", lambda job, _: plain(job.reason), rank=8, least=12),
    Column("info", _info, rank=1, least=15),
)


def with_parameters(usual: Sequence[Column], jobs: Sequence[Job]) -> Sequence[Column]:
    """While a sweep is unfolded, its parameters follow the name. So do tasks' numbers, where their ids have others."""
    names = list(dict.fromkeys(name for job in jobs for name in job.params or ()))[:_MOST_PARAMETERS]
    added = [_parameter(name, position) for position, name in enumerate(names)]
    if any(job.task_label != job.task_id for job in jobs):
        added.insert(0, Column("task", lambda job, _: [Span(job.task_label or "", "dim")], right=True, rank=1.2))
    place = next((index + 1 for index, column in enumerate(usual) if column.name == "name"), len(usual))
    if names:
        # A task's name is its array's, so it makes room.
        usual = [column._replace(least=6) if column.name == "name" else column for column in usual]
    return [*usual[:place], *added, *usual[place:]]


def _parameter(name: str, position: int) -> Column:
    def cell(job: Job, context: Context) -> Line:
        return [Span((job.params or {}).get(name, ""), "mark")]

    # A narrow table drops the last ones first, and the first two only after all else.
    rank = (0.5 if position < 2 else 1.5) + position / 100
    return Column(f"param.{name}", cell, name, rank=rank, least=8, most=24, keeps_end=True)
