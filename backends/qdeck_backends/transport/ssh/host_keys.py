"""Known host keys. ssh-keygen does the looking up, since asyncssh rejects files that ssh accepts."""

import base64
import contextlib
import hmac
import os
from pathlib import Path
from typing import NamedTuple

import asyncssh

from qdeck_backends.transport.process import capture
from qdeck_backends.transport.ssh.dialogue import Dialogue
from qdeck_backends.transport.ssh.settings import Hop
from qdeck_store.errors import NotConnected


class Known(NamedTuple):
    keys: list[asyncssh.SSHKey]
    authorities: list[asyncssh.SSHKey]
    revoked: list[asyncssh.SSHKey]


def files(hop: Hop) -> list[Path]:
    return [*hop.paths("userknownhostsfile"), *hop.paths("globalknownhostsfile")]


def name_of(hop: Hop) -> str:
    host = hop.get("hostname")
    return hop.get("hostkeyalias") or (host if hop.port == 22 else f"[{host}]:{hop.port}")


def policy(hop: Hop) -> str:
    """The StrictHostKeyChecking to go by. No setting turns the check off."""
    setting = hop.get("stricthostkeychecking")
    if setting in ("true", "yes"):
        return "yes"
    return "accept-new" if setting != "ask" and _record_file(hop) else "ask"


async def look_up(hop: Hop, name: str) -> Known:
    known = Known([], [], [])
    for file in filter(os.path.isfile, files(hop)):
        result = await capture(["ssh-keygen", "-F", name, "-f", str(file)])
        if result.status == 127:
            raise NotConnected(result.complaint)
        for words in map(bytes.split, result.stdout.splitlines()):
            if len(words) < 3 or words[0].startswith(b"#"):
                continue
            marked = {b"@cert-authority": known.authorities, b"@revoked": known.revoked}.get(words[0])
            with contextlib.suppress(asyncssh.KeyImportError):
                key = asyncssh.import_public_key(b" ".join(words[1:3] if marked is None else words[2:4]))
                (known.keys if marked is None else marked).append(key)
    return known


def changed(hop_name: str, known_as: str, fingerprint: str) -> NotConnected:
    return NotConnected(
        f"The host key of {hop_name} has changed (it is now {fingerprint}), so the connection was refused. "
        f"If the site announced this, remove the old key with `ssh-keygen -R '{known_as}'`."
    )


async def admit(hop: Hop, key: asyncssh.SSHKey, dialogue: Dialogue) -> None:
    """Decide about the key of a host that has none on record, and record it if it is accepted."""
    unknown = f"The host key of {hop.name} is not known ({key.get_algorithm()} {key.get_fingerprint()})"
    if policy(hop) == "yes":
        raise NotConnected(f"{unknown}, and StrictHostKeyChecking is yes; add it to known_hosts.")
    if policy(hop) == "ask":
        if not dialogue.attended:
            raise dialogue.needs_login(unknown)
        if await dialogue.ask(f"{unknown}. Trust it?", confirm=True) != "yes":
            raise dialogue.needs_login(f"The host key of {hop.name} was not accepted")
    if file := _record_file(hop):
        try:
            _append(file, _entry(hop, key))
        except OSError as error:
            if not dialogue.attended:
                raise dialogue.needs_login(f"{unknown}, and {file} can't be written: {error.strerror}") from None


def _record_file(hop: Hop) -> Path | None:
    return next((file for file in hop.paths("userknownhostsfile")[:1] if file != Path(os.devnull)), None)


def _entry(hop: Hop, key: asyncssh.SSHKey) -> bytes:
    name = name_of(hop).lower().encode()
    if hop.get("hashknownhosts"):
        salt = os.urandom(20)
        name = b"|1|%s|%s" % (base64.b64encode(salt), base64.b64encode(hmac.digest(salt, name, "sha1")))
    return b" ".join([name, *key.export_public_key().split()[:2]]) + b"\n"


def _append(file: Path, entry: bytes) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with file.open("a+b") as opened:
        opened.seek(max(opened.tell() - 1, 0))
        opened.write(entry if opened.read(1) in (b"", b"\n") else b"\n" + entry)
