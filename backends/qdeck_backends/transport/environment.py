"""Learning the account, and what its login shell adds to the environment."""

from collections.abc import Mapping

from qdeck_backends.transport.base import Account, Command
from qdeck_backends.transport.quoting import NAME
from qdeck_store.errors import BadReply

_SHELL = '"${SHELL:-$(getent passwd "$(id -u)" | cut -d: -f7)}"'
_DUMP = 'printf "<qdeck-env>"; command -p env -0 || command -p env; printf "</qdeck-env>"'
# These describe one session or shell, or are read-only in bash.
_NOT_CARRIED = {
    *("_", "PWD", "OLDPWD", "SHLVL", "TERM", "COLUMNS", "LINES", "PS1", "PS2", "PS4", "IFS", "OPTIND", "TMOUT"),
    *("SHELLOPTS", "BASHOPTS", "UID", "EUID", "PPID", "SSH_TTY", "GPG_TTY"),
}

_ACCOUNT = (
    'PATH=$PATH:/usr/bin:/bin; printf "%s\\0" "$(id -un 2>/dev/null || echo "${USER:-$LOGNAME}")" '
    f'"$HOME" "$(uname -n)" {_SHELL}'
)


def survey(timeout: float) -> list[Command]:
    """Commands that print the account, and the environment outside a login shell."""
    return [Command(["/bin/sh", "-c", lines], timeout=timeout, scheduler=False) for lines in (_ACCOUNT, _DUMP)]


def login_environment(shell: str, timeout: float) -> Command:
    """tcsh takes -l only on its own, so the request goes to the shell's input."""
    return Command([shell, "-l"], stdin=f"exec /bin/sh -c '{_DUMP}'\n".encode(), timeout=timeout, scheduler=False)


def parse_account(output: bytes) -> Account:
    fields = output.decode("utf-8", "surrogateescape").split("\0")
    if len(fields) != 5:
        raise BadReply("The login host didn't say which account this is.")
    user, home, hostname, shell, _ = fields
    return Account(user, home, hostname, shell or "/bin/sh")


def parse_environment(output: bytes) -> dict[str, str] | None:
    dump, whole, _ = output.rpartition(b"<qdeck-env>")[2].partition(b"</qdeck-env>")
    if not whole:
        return None
    text = dump.decode("utf-8", "surrogateescape")
    entries = (entry.partition("=") for entry in text.split("\0" if "\0" in text else "\n"))
    return {name: value for name, equals, value in entries if equals and NAME.fullmatch(name)}


def additions(plain: Mapping[str, str], login: Mapping[str, str], *, login_wins: bool) -> dict[str, str]:
    """What to set so that commands see the login shell's environment, without losing any folder from PATH."""
    wanted = {**plain, **login} if login_wins else {**login, **plain}
    paths = [wanted.get("PATH", ""), plain.get("PATH", ""), login.get("PATH", ""), "/usr/bin:/bin"]
    wanted["PATH"] = ":".join(dict.fromkeys(filter(None, ":".join(paths).split(":"))))
    return {name: value for name, value in wanted.items() if name not in _NOT_CARRIED and plain.get(name) != value}
