"""Sending an action for some jobs, and telling the user how it went."""

from collections.abc import Sequence
from typing import Any

from textual.app import App

from qdeck import controlling
from qdeck.offers import offered_states
from qdeck.selection import Part, jobs_of
from qdeck_store.actions import ACTIONS
from qdeck_store.answers import ActionResult, Progress
from qdeck_store.errors import OutcomeUnknown, QdeckError
from qdeck_store.jobfile.task_ranges import format_tasks
from qdeck_store.ranges import count_by_state, count_tasks
from qdeck_store.records import Job
from qdeck_store.states import array_state
from qdeck_store.text.safe import one_line
from qdeck_store.text.units import plural
from qdeck_tui.dashboard.drawing.spans import Line, Span, cropped, fitted
from qdeck_tui.dashboard.jobs.columns import state_label, task_counts
from qdeck_tui.dashboard.threads import on_loop
from qdeck_tui.dashboard.views.base import View

_MOST_NAMED = 10
_MOST_FAILURES = 5
_NOTES_TIME = 20
_LONGEST_TASK_LIST = 24


def named(jobs: Sequence[Job]) -> str:
    """`hpc:7`, or `2 jobs and 40 tasks`."""
    if len(jobs) == 1:
        return jobs[0].ref
    tasks = count_tasks(job for job in jobs if job.parent_uid is not None)
    counts = {"job": count_tasks(jobs) - tasks, "task": tasks}
    return " and ".join(plural(number, noun) for noun, number in counts.items() if number)


def job_lines(action: str, parts: Sequence[Part], width: int) -> list[Line]:
    """The jobs and tasks that a question is about."""
    shown = parts[:_MOST_NAMED]
    ref_width = max(Span(part.row.ref).width for part in shown) + 2
    lines = [
        cropped([*fitted([Span(part.row.ref, "bold")], ref_width), *_description(action, part)], width)
        for part in shown
    ]
    return lines + ([[Span(f"and {len(parts) - len(shown):,} more", "warn")]] if len(parts) > len(shown) else [])


def _description(action: str, part: Part) -> Line:
    row = part.row
    if not row.tasks:
        size = [Span(f"{plural(row.task_count, 'task')}  ", "warn")] if row.task_count else []
        return [*fitted(state_label(row.state), 13), *size, Span(row.name or "")]
    counts = row.tasks if part.is_whole else count_by_state(part.jobs)
    if action in ACTIONS:
        counts = {state: number for state, number in counts.items() if state in offered_states(action)}
    share, total = sum(counts.values()), sum(row.tasks.values())
    amount = plural(total, "task") if share == total else f"{share:,} of {total:,} tasks"
    if len(counts) > 1:
        amount += f" ({', '.join(f'{number:,} {state}' for state, number in task_counts(counts))})"
    labels = [job.task_label or "" for job in part.jobs if job.parent_uid]
    numbers = [int(label) for label in labels if label.isdecimal()]
    if share < total and len(numbers) == share:
        amount += f": {one_line(format_tasks(numbers), _LONGEST_TASK_LIST)}"
    return [*fitted(state_label(array_state(counts)), 13), Span(f"{amount}  ", "warn"), Span(row.name or "")]


async def carry_out(view: View[Any], action: str, parts: Sequence[Part]) -> None:
    """The jobs' rows say what is being done until the daemon has read them back."""
    session = view.session
    doing = "restarting" if action == "restart" else ACTIONS[action].doing
    done = "restarted" if action == "restart" else ACTIONS[action].done

    def report(progress: Progress) -> None:
        view.show_activity(f"{doing.capitalize()} {progress.done:,}/{progress.total:,}")

    jobs = jobs_of(parts)
    busy = {job.uid: doing for job in (*jobs, *(part.row for part in parts))}
    session.busy |= busy
    view.table.redraw(renewed=True)
    try:
        results = await session.run(controlling.apply_to_parts, action, parts, on_loop(report))
        are_tasks = len(results) == len(jobs) and all(job.parent_uid for job in jobs)
        noun = "row" if any(job.task_count for job in jobs) else "task" if are_tasks else "job"
        tell(view, done, results, noun)
    except QdeckError as error:
        view.notify(str(error), severity="error")
    finally:
        for uid in busy:
            session.busy.pop(uid, None)
    view.show_activity("")
    view.shown()


def show_notes(app: App[Any], ref: str, notes: Sequence[str]) -> None:
    """They name files, and so stay for longer than other messages."""
    if notes:
        app.notify("\n".join(notes), title=ref, severity="warning", timeout=_NOTES_TIME)


def tell(view: View[Any], done: str, results: Sequence[ActionResult], noun: str) -> None:
    for result in [each for each in results if each.notes][:_MOST_FAILURES]:
        show_notes(view.app, result.ref, result.notes)
    if worked := [each for each in results if not each.status]:
        view.notify(f"{done.capitalize()} {worked[0].ref if len(worked) == 1 else plural(len(worked), noun)}")
    if rest := [each for each in results if each.status]:
        unsure = all(each.status == OutcomeUnknown.exit_status for each in rest)
        view.notify(
            "\n".join(controlling.failure_lines(rest)[:_MOST_FAILURES]),
            title=f"{plural(len(rest), noun)} {'not confirmed yet' if unsure else f'not {done}'}",
            severity="warning" if unsure else "error",
        )
