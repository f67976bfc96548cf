"""`doctor`'s checks of the store, the config and each cluster."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import asdict

from qdeck.session import Session
from qdeck_daemon.rpc.client import OnProgress
from qdeck_daemon.rpc.messages import CheckStore, Doctor
from qdeck_store.answers import Check
from qdeck_store.db import damage_notices
from qdeck_store.db.reader import DatabaseError, is_corruption
from qdeck_store.errors import QdeckError, StoreError


class CheckFields(Struct, frozen=True, kw_only=True):
    cluster: str | None
    """The cluster's name. It is null for the checks of the store and the config."""
    name: str
    """What was checked."""
    ok: bool
    """Whether it passed."""
    detail: str
    """What was found."""
    remedy: str | None
    """What to do about a failure."""
    defaults: dict[str, str | list[str] | None] | None
    """Changes to the cluster's defaults that would help."""


def doctor(
    session: Session, cluster: str | None = None, *, run_jobs: bool = False, progress: OnProgress | None = None
) -> Iterator[list[CheckFields]]:
    """The checks of this machine, and then those of each cluster as they are done."""
    own = [check_store(session)]
    if error := session.start_daemon().config_error:
        own.append(Check("config", False, error, "Correct it; until then the last good one is in use."))
    yield [CheckFields(cluster=None, **asdict(check)) for check in own]
    for name in [session.cluster(cluster).name] if cluster else session.clusters():
        checks = session.client.call(Doctor(name, run_jobs), progress=progress)
        yield [CheckFields(cluster=name, **asdict(check)) for check in checks]


def check_store(session: Session) -> Check:
    """A damaged store is salvaged, for which the daemon starts again."""
    check = session.client.call(CheckStore())
    if not check.ok:
        session.client.stop()
        session.start_daemon()
    return check


def after_failed_read(session: Session, error: DatabaseError) -> StoreError:
    """Has a damaged store salvaged, since the daemon may never read the page that a reader has just failed on."""
    advice = "`qdeck doctor` checks it."
    if is_corruption(error):
        try:
            check_store(session)
            if damage_notices.unseen(session.paths):
                advice = "It has been salvaged; run the command again."
        except QdeckError as failure:
            advice = str(failure)
    return StoreError(f"Can't read the store: {error}. {advice}")
