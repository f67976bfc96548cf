"""The `qdeck` command: the dashboard or a subcommand, and how errors become exit statuses."""

import gc
import io
import os
import sys
from contextlib import suppress

from qdeck_store.config.paths import Paths
from qdeck_store.db import damage_notices
from qdeck_store.db.reader import DatabaseError
from qdeck_store.errors import QdeckError, StoreError, UsageError, os_error_sentence
from qdeck_tui.commands.output import warn

COMPLETION_VARIABLE = "_QDECK_COMPLETE"

INTERRUPTED, _PIPE_CLOSED = 130, 141


def open_dashboard() -> int:
    # Nothing made while importing is garbage; the dashboard collects again after its first frame.
    gc.disable()
    from qdeck.session import Session

    session = Session(note=warn)
    paths, config = session.paths, session.config
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("The dashboard needs a terminal; in a pipe or script, use `qdeck jobs`.")
    if not paths.daemon_is_running():
        from qdeck_tui.dashboard.head_start import start_daemon

        start_daemon(paths)
    from qdeck_tui.dashboard.app import run_dashboard

    return run_dashboard(paths, config)


def _run() -> int:
    """The dashboard starts sooner without click."""
    if not sys.argv[1:] and COMPLETION_VARIABLE not in os.environ:
        return open_dashboard()
    # More objects than a short command makes, so that it never collects.
    gc.set_threshold(100_000)
    from qdeck_tui.commands.group import run_command

    return run_command()


def _tell_of_damage() -> None:
    """Last, since the command itself may have led to the salvage. Only a terminal counts as having been read."""
    with suppress(OSError):
        notices = damage_notices.unseen(Paths.current())
        if notices and sys.stderr:
            for notice in notices.values():
                warn(notice)
            if sys.stderr.isatty():
                damage_notices.mark_seen(notices)
            else:
                warn("This is repeated until it has been shown in a terminal, or by `qdeck doctor`.")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The locale may lack a letter in a job's name.
        sys.stdout.reconfigure(errors="replace")
    try:
        status = _run()
        sys.stdout.flush()
    except QdeckError as error:
        warn(str(error))
        status = error.exit_status
    except DatabaseError as error:
        from qdeck.checking import after_failed_read
        from qdeck.session import Session

        warn(str(after_failed_read(Session(), error)))
        status = StoreError.exit_status
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _PIPE_CLOSED
    except OSError as error:
        # Such as a full disk behind stdout, where flushing it at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        warn(os_error_sentence(error))
        status = QdeckError.exit_status
    if COMPLETION_VARIABLE not in os.environ:
        _tell_of_damage()
    # Spares the interpreter a last collection.
    gc.freeze()
    sys.exit(status)
