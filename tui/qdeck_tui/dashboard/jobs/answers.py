"""The daily questions about a job: why it waits, why it failed, and whether it asked for the right size."""

from qdeck.activity import plots
from qdeck.job_warnings import with_read_error
from qdeck.job_words import as_typed, rank_words
from qdeck_store.insight.failures import failure_sentence
from qdeck_store.insight.sizing import Sizing, charge_warning
from qdeck_store.records import Job
from qdeck_store.spec import given
from qdeck_store.states import State
from qdeck_store.text.units import plural
from qdeck_tui.dashboard.drawing import gauges
from qdeck_tui.dashboard.drawing.sheet import Sheet
from qdeck_tui.dashboard.drawing.spans import Span, folded
from qdeck_tui.dashboard.jobs.columns import WARNING_MARK
from qdeck_tui.dashboard.jobs.insights import Insight

_MOST_GROUPS = 6
_MOST_STDERR_LINES = 6


def why_waiting(job: Job, insight: Insight, sheet: Sheet) -> None:
    tone = "bad" if job.state is State.ERROR else "warn"
    if not (explanation := insight.causes.explanation):
        sheet.say(job.reason, tone)
        return
    if explanation.impossible:
        sheet.say("It can never start as it is.", "bad bold")
    start = f" Expected to start at {gauges.clock(at)}." if (at := explanation.expected_start) else ""
    sheet.say((insight.causes.blocked or explanation.summary) + start, tone)
    # In a short pane, how an array's other tasks have fared matters more.
    if explanation.rank and (job.state.is_waiting or not sheet.is_short):
        sheet.say(rank_words(explanation.rank), "dim")


def why_failed(job: Job, insight: Insight, sheet: Sheet) -> None:
    causes = insight.causes
    if job.state is State.FAILED and not job.tasks:
        sheet.say(failure_sentence(causes.failed or job), "bad bold")
    if job.state is State.FAILED and causes.manager and not causes.groups:
        sheet.say(causes.manager.reason, "bad bold")
    for group in causes.groups[:_MOST_GROUPS]:
        tasks = Span(f"{plural(group.size, group.noun)}: {group.task_ids}", "dim")
        sheet.add([Span(f"✗ {group.summary}", "bad")], [tasks])
        for line in (*group.shared, *group.examples):
            sheet.say(line, "dim")
    if len(causes.groups) > _MOST_GROUPS:
        sheet.say(f"and {len(causes.groups) - _MOST_GROUPS} more causes", "dim")
    sheet.say(causes.hint, "bad")
    sheet.say(causes.advice, "info")
    last_lines = [line for line in (causes.stderr or "").splitlines() if line.strip()][-_MOST_STDERR_LINES:]
    if last_lines and causes.task_id:
        sheet.say(f"{'Node' if causes.manager else 'Task'} {causes.task_id} wrote:", "dim")
    parts = [part for line in last_lines for part in folded(line, sheet.width - 2, "dim")[:3]]
    # A traceback's point is at its end.
    room = max(1, sheet.height - len(sheet.lines)) if sheet.height else len(parts)
    sheet.lines += [[Span("│ ", "bad"), *part] for part in parts[-room:]]


def warnings(job: Job, insight: Insight, sheet: Sheet) -> None:
    for warning in with_read_error(job, insight.record_error).warnings:
        sheet.say(f"{WARNING_MARK} {warning}", "warn")


def right_size(job: Job, insight: Insight, size: Sizing, sheet: Sheet) -> None:
    if size.cpu_time is None and size.peak_memory is None and not given(size.suggested):
        return
    whose = f" by task {insight.measured.task_label}" if job.tasks else ""
    live = insight.asked_at and not insight.measured.state.is_final
    source = whose + (f" as of {gauges.clock(insight.asked_at or 0)}" if live else "")
    if not sheet.is_short:
        sheet.heading(f"Used{source}")
    shares = ((size.cpu_efficiency, 1), (size.peak_memory, size.memory), (size.elapsed, size.time_limit))
    for (label, text), (used, asked) in zip(size.lines(), shares, strict=True):
        if not (label == "Time" and (live or sheet.is_short)):
            meter = gauges.bar(used, asked, 8, "key" if label == "CPU" else None)
            note = [Span(f",{source}", "dim")] if source and sheet.is_short and label == "CPU" else []
            sheet.lines.append([Span(f"{label:<11}", "dim"), *meter, Span(f" {text}"), *note])
    sheet.say(charge_warning(insight.measured, insight.usage), "warn")
    # While tasks still run, those that have finished don't show how little would do.
    if (job.state.is_final or insight.measured.state is State.FAILED) and (advice := as_typed(size.suggested)):
        sheet.say(f"Next time ask for {', '.join(f'{name} {value}' for name, value in advice.items())}.", "info")


def use_over_time(insight: Insight, sheet: Sheet) -> None:
    task = insight.measured
    if found := plots(insight.samples, task.slots, task.memory, max(8, min(60, sheet.width - 28))):
        sheet.heading("Over its run")
        sheet.lines += [
            [Span(f"{label:<11}", "dim"), Span(line, "key"), Span(f" {figures}")] for label, line, figures in found
        ]
