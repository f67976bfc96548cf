"""Logging in and out, and relaying the questions of either to the user."""

from concurrent.futures import Future
from typing import Any

from textual.app import App

from qdeck import cluster_setup
from qdeck_daemon.rpc.client import OnPrompt
from qdeck_store.answers import Prompt
from qdeck_store.errors import QdeckError, Refused
from qdeck_store.forms import Field, Kind
from qdeck_tui.dashboard.drawing.spans import wrapped
from qdeck_tui.dashboard.forms.dialog import Confirm
from qdeck_tui.dashboard.forms.form import Form
from qdeck_tui.dashboard.session import DashboardSession
from qdeck_tui.dashboard.threads import in_thread


class PromptForm(Form[str]):
    def __init__(self, title: str, prompt: Prompt) -> None:
        super().__init__(title, [Field("answer", Kind.SECRET if prompt.secret else Kind.TEXT)], note=prompt.text)

    async def apply(self) -> str:
        return self.controls["answer"].text


def asker(app: App[Any], title: str) -> OnPrompt:
    """For a client call in a thread: each prompt opens a dialog, and waits for it."""

    def ask(prompt: Prompt) -> str | None:
        if prompt.notice:
            app.notify(prompt.text, title=title, timeout=30)
            return ""
        answer: Future[str | None] = Future()

        def show() -> None:
            if prompt.confirm:
                question = Confirm(title, lambda width: wrapped(prompt.text, width))
                app.push_screen(question, lambda yes: answer.set_result("yes" if yes else "no"))
            else:
                app.push_screen(PromptForm(title, prompt), answer.set_result)

        app.call_later(show)
        return answer.result()

    return ask


def log_in(app: App[Any], session: DashboardSession, cluster: str) -> None:
    async def run() -> None:
        app.notify(f"Logging in to {cluster}…", timeout=2)
        try:
            app.notify(await session.run(cluster_setup.login, cluster, asker(app, f"Log in to {cluster}")))
        except QdeckError as error:
            app.notify(str(error), title=f"Not logged in to {cluster}", severity="error")

    app.run_worker(run())


def log_out(app: App[Any], session: DashboardSession, cluster: str) -> None:
    ask = asker(app, f"Log out of {cluster}")

    def confirm(question: str) -> None:
        if ask(Prompt(question, confirm=True)) != "yes":
            raise Refused("Nothing was changed.")

    def ask_and_log_out() -> str:
        with session.for_request(confirm=confirm) as request:
            return cluster_setup.logout(request, cluster)

    async def run() -> None:
        try:
            app.notify(await in_thread(ask_and_log_out))
        except QdeckError as error:
            app.notify(str(error), title=f"Still logged in to {cluster}", severity="error")

    app.run_worker(run())
