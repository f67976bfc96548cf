"""Writing the profile's folder."""

import json
import shlex
import sys
from importlib.resources import files
from pathlib import Path

from qdeck.session import Session
from qdeck_store.errors import Refused, UsageError
from qdeck_store.text.safe import printable

_MARK = b"Written by `qdeck snakemake-profile`"


def write_profile(session: Session, folder: Path, cluster: str | None) -> None:
    """Renews the scripts, and keeps a config.yaml that is there. Without `cluster`, jobs go to the default one."""
    # Snakemake fills in both variables and wildcards in its commands.
    if not set("${}").isdisjoint(str(folder)) or not str(folder).isprintable():
        raise UsageError(f"Snakemake can't run a command in {printable(str(folder))}; use a path with no $ or braces.")
    scripts = launcher, canceller, sidecar = folder / "qdeck.sh", folder / "cancel.sh", folder / "sidecar.sh"
    config = folder / "config.yaml"
    for script in scripts:
        if script.exists() and _MARK not in script.read_bytes():
            raise Refused(f"{script} was not written by qdeck; move it, or use another folder.")
    if config.exists() and "qdeck.sh" not in config.read_text(errors="replace"):
        raise Refused(f"{config} belongs to a profile that qdeck didn't write. Name another folder.")
    # The whole path, because Snakemake often has an environment of its own.
    command = [sys.executable, "-P", "-m", "qdeck_tui", "snakemake-job"]
    command += [f"--cluster={session.cluster(cluster).name}"] if cluster else []
    folder.mkdir(parents=True, exist_ok=True)
    for script in scripts:
        script.write_text(_filled(script.name, COMMAND=shlex.join(command)))
        script.chmod(0o755)
    commands = {verb.upper(): f"{shlex.quote(str(launcher))} {verb}" for verb in ("submit", "status")}
    commands |= {"CANCEL": str(canceller), "SIDECAR": str(sidecar)}
    text = _filled(config.name, **{name: json.dumps(line, ensure_ascii=False) for name, line in commands.items()})
    if not config.exists():
        config.write_text(text)
    elif config.read_text(errors="replace") != text:
        session.note(f"{config} was kept as it is. Remove it to get a new one, as you must if the folder has moved.")


def _filled(name: str, **values: str) -> str:
    text = (files(__package__) / "profile" / name).read_text()
    for key, value in values.items():
        text = text.replace(f"@{key}@", value)
    return text
