"""One dialog for every Operation that a scheduler declares."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from textual.app import App

from qdeck_store.errors import QdeckError, UsageError
from qdeck_store.forms import Field, parse_values
from qdeck_store.profile import Operation
from qdeck_tui.dashboard.drawing.spans import Line, Span, wrapped
from qdeck_tui.dashboard.forms.dialog import Confirm, Dialog
from qdeck_tui.dashboard.forms.form import Form
from qdeck_tui.dashboard.link import in_thread
from qdeck_tui.dashboard.session import Session

# Not a possible name for an operation's own field.
_SUBJECT = "new-name"

Run = Callable[[str | int, Mapping[str, Any]], Awaitable[str]]


def operation_dialog(
    app: App[Any], session: Session, cluster: str, operation: Operation, subject: str | int | None, label: str
) -> Dialog[Any]:
    """Without a subject, the form asks for the name of the thing to make."""

    async def run(subject: str | int, values: Mapping[str, Any]) -> str:
        return await in_thread(session.client.operate, cluster, operation.target, operation.name, subject, values)

    async def confirmed() -> None:
        assert subject is not None
        try:
            app.notify(await run(subject, {}))
        except QdeckError as error:
            app.notify(str(error), title=operation.title, severity="error")

    if operation.fields or subject is None:
        return OperationForm(operation, subject, label, run)
    return Confirm(f"{operation.title}?", lambda _: [[Span(label, "bold")]], lambda: app.run_worker(confirmed()))


class OperationForm(Form[str]):
    def __init__(self, operation: Operation, subject: str | int | None, label: str, run: Run) -> None:
        self._operation, self._subject, self._label, self._run = operation, subject, label, run
        name = Field(_SUBJECT, label="Name", help=f"The new {operation.target}'s name.")
        fields = operation.fields
        super().__init__(f"{operation.title}: {label}", [name, *fields] if subject is None else fields)

    async def apply(self) -> str | None:
        values = self.values()
        if (subject := values.pop(_SUBJECT, self._subject)) is None:
            raise UsageError(f"Give the {self._operation.target} a name.")
        parse_values(self._operation.fields, values)
        if self._operation.destructive and not await self.app.push_screen_wait(
            Confirm(f"{self._operation.title}?", self._warning)
        ):
            return None
        self.say("Working…")
        self.app.notify(outcome := await self._run(subject, values))
        return outcome

    def _warning(self, width: int) -> list[Line]:
        return [[Span(self._label, "bold")], *wrapped("This can't be undone.", width)]
