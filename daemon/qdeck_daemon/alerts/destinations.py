"""Where alerts go: a command, a webhook or the desktop."""

import asyncio
import hashlib
import html
import json
import os
import signal
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol
from urllib.parse import urlsplit

from qdeck_store.config.alert_rules import AlertRule
from qdeck_store.db.alerts import Alert
from qdeck_store.errors import QdeckError
from qdeck_store.text.times import iso

_TIMEOUT = 60


class Destination(Protocol):
    most_tries: ClassVar[int]
    outlives_daemon: ClassVar[bool]

    async def send(self, alert: Alert) -> None: ...


def destinations_of(rules: Iterable[AlertRule]) -> dict[str, Destination]:
    """Keyed by a digest, which lets the store name a destination without holding its address."""
    found: list[Destination] = []
    for rule in rules:
        if rule.command:
            found.append(Program(rule.command))
        if rule.webhook:
            found.append(Webhook(rule.webhook, rule.format))
        if rule.desktop:
            found.append(Desktop())
    return {hashlib.sha256(repr(each).encode()).hexdigest()[:16]: each for each in found}


def payload(alert: Alert) -> dict[str, Any]:
    return alert._asdict() | {"at": iso(alert.at)}


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]
    most_tries: ClassVar[int] = 3
    outlives_daemon: ClassVar[bool] = True

    async def send(self, alert: Alert) -> None:
        await _run("The alert command", self.argv, json.dumps(payload(alert)).encode() + b"\n")


@dataclass(frozen=True)
class Desktop:
    most_tries: ClassVar[int] = 3
    outlives_daemon: ClassVar[bool] = True

    async def send(self, alert: Alert) -> None:
        argv = desktop_command(alert, sys.platform)
        await _run(argv[0], argv, b"")


def desktop_command(alert: Alert, platform: str) -> list[str]:
    title = f"qdeck: {alert.event}"
    if platform == "darwin":
        show = "display notification (item 2 of argv) with title (item 1 of argv)"
        return ["osascript", "-e", "on run argv", "-e", show, "-e", "end run", title, alert.summary]
    # The body is read for backslash escapes, then as markup.
    body = html.escape(alert.summary, quote=False).replace("\\", "\\\\")
    return ["notify-send", "--app-name=qdeck", "--", title, body]


@dataclass(frozen=True)
class Webhook:
    url: str
    format: str | None
    # About a day of tries, for a laptop that is offline.
    most_tries: ClassVar[int] = 100
    outlives_daemon: ClassVar[bool] = False

    async def send(self, alert: Alert) -> None:
        import aiohttp

        # Errors name only their kind, as their text can hold the address.
        try:
            body, headers = self._request(alert)
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT), trust_env=True) as session,
                session.post(self.url, data=body.encode(), headers=headers, allow_redirects=False) as response,
            ):
                status = response.status
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise QdeckError(f"The webhook can't be reached ({type(error).__name__}).") from None
        if status >= 300:
            raise QdeckError(f"The webhook answered with status {status}.")

    def _request(self, alert: Alert) -> tuple[str, dict[str, str]]:
        if self.format == "ntfy" or (self.format is None and "ntfy" in (urlsplit(self.url).hostname or "")):
            return alert.summary, {"Title": f"qdeck: {alert.event}", "Content-Type": "text/plain; charset=utf-8"}
        # Escaped, or a job named <!channel> would call everyone.
        slack = {"text": html.escape(alert.summary, quote=False), "mrkdwn": False}
        body = slack if self.format == "slack" else payload(alert) | slack
        return json.dumps(body), {"Content-Type": "application/json"}


async def _run(name: str, argv: Sequence[str], stdin: bytes) -> None:
    # A file and no pipes, so that the program doesn't depend on the daemon staying alive.
    try:
        with tempfile.TemporaryFile() as file:
            file.write(stdin)
            file.seek(0)
            nowhere = asyncio.subprocess.DEVNULL
            process = await asyncio.create_subprocess_exec(
                *argv, stdin=file, stdout=nowhere, stderr=nowhere, cwd=Path.home(), start_new_session=True
            )
    except OSError as error:
        raise QdeckError(f"{name} can't be run: {error.strerror}.") from None
    try:
        status = await asyncio.wait_for(process.wait(), _TIMEOUT)
    except TimeoutError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise QdeckError(f"{name} was stopped after {_TIMEOUT} s.") from None
    if status:
        raise QdeckError(f"{name} exited with status {status}.")
