"""Reaching into a job from the browser or an editor: its notebook, its forwarded ports, and VS Code."""

from typing import Any

from qdeck import forwarding, notebooks, ssh_access
from qdeck_store.errors import QdeckError
from qdeck_store.forms import Field
from qdeck_store.records import Job
from qdeck_store.sessions import Kept, Serves
from qdeck_store.text.units import plural
from qdeck_tui.dashboard.clipboard import copy
from qdeck_tui.dashboard.drawing.spans import Line, wrapped
from qdeck_tui.dashboard.forms.dialog import Confirm
from qdeck_tui.dashboard.forms.form import Form
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.views.base import View

_PORT = Field(
    "port", required=True, help="The server's port on the node. Write 8000:6006 to choose this machine's too."
)


class ForwardForm(Form[str]):
    def __init__(self, session: DashboardSession, job: Job) -> None:
        self._session, self._job = session, job
        super().__init__(f"Forward a port of {job.ref}", [_PORT], {}, focus="port")

    async def apply(self) -> str:
        port, local_port = forwarding.read_ports(self.controls["port"].text)
        self.say("Connecting…")
        forward = await self._session.run(forwarding.start, self._job, port, local_port)
        self.app.notify(f"Port {port} of {self._job.ref} is at {forward.url}")
        return forward.url


async def open_in_browser(view: View[Any], job: Job, kept: Kept) -> None:
    """Its notebook, or else each forwarded port. Without a browser, the address goes to the clipboard."""
    view.show_activity(f"Opening {job.ref}")
    try:
        urls = [each.url for each in kept.forwards]
        if kept.serves is Serves.NOTEBOOK:
            urls = [(await view.session.run(notebooks.connect, job)).url]
        for url in urls:
            address = url.partition("?")[0]
            if await view.session.run(notebooks.open_in_browser, url):
                view.notify(f"Opened {address}")
            else:
                view.notify(f"There is no browser here. {await copy(view.app, url, f'the link to {address}')}")
    except QdeckError as error:
        view.notify(str(error), title=job.ref, severity="error", timeout=30)
    finally:
        view.show_activity("")


async def stop_forwards(view: View[Any], job: Job) -> None:
    try:
        stopped = await view.session.run(forwarding.stop, job)
        view.notify(f"Stopped {plural(len(stopped), 'forward')} of {job.ref}")
    except QdeckError as error:
        view.notify(str(error), severity="error")


async def open_in_code(view: View[Any], job: Job) -> None:
    async def start() -> None:
        try:
            host = await view.session.run(ssh_access.open_in_code, job, job.cluster)
            view.notify(f"VS Code is connecting to {host}")
        except QdeckError as error:
            view.notify(str(error), severity="error")

    def question(width: int) -> list[Line]:
        return wrapped("VS Code reaches jobs through ssh, so ~/.ssh/config needs an Include line for qdeck.", width)

    try:
        is_installed = await view.session.run(ssh_access.is_installed)
    except QdeckError as error:
        view.notify(str(error), severity="error")
        return
    if is_installed:
        await start()
    else:
        await view.app.push_screen(
            Confirm("Add a line to your ssh config?", question, lambda: view.run_worker(start()))
        )
