"""Getting onto nodes: a new interactive job, or the node where a job runs."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from qdeck_backends.batch.directives import split_words
from qdeck_backends.batch.nodes import LOGIN_SHELL, PROBE_NAME
from qdeck_backends.gridengine import directives
from qdeck_backends.gridengine.ids import split_id
from qdeck_backends.gridengine.request import account_options, request
from qdeck_backends.gridengine.site import Site
from qdeck_backends.transport.base import Command
from qdeck_store.errors import Refused
from qdeck_store.records import Job, Node
from qdeck_store.spec import ShellSpec
from qdeck_store.states import NodeState
from qdeck_store.text.safe import decode, one_line

# An impossible request gets the same words. They come last, and can't be a shell's, which never started.
NO_CAPACITY = re.compile(rb'Your "q\w+" request could not be scheduled[^\n]*\s*\Z')
_IN_A_TERMINAL = ("-pty", "y", "-noshell")
# qrsh hands over the terminal only after it has started the program. A bash that comes first stops itself for good.
_AWAIT_TERMINAL = (
    "for try in $(seq 100); do read -r _ _ _ _ own _ _ front _ </proc/$$/stat || break; "
    '[ "$own" = "$front" ] && break; sleep 0.1; done 2>/dev/null; exec "$@"'
)
_SHELL_UNDER_QRSH = ("/bin/sh", "-c", _AWAIT_TERMINAL, "sh", *LOGIN_SHELL)
_STARTED = re.compile(r"has been submitted|^Establishing ", re.MULTILINE)
_REFUSAL = re.compile(r"^(?:error|qlogin|qrsh|Unable to run job): (.*)", re.MULTILINE)
_KILLED = 137
# Default directives are written for qsub, and qlogin or qrsh would refuse or misread these. Each has its values.
_BATCH_ONLY = dict.fromkeys(("-o", "-e", "-i", "-j", "-S", "-t", "-tc", "-r", "-b", "-sync", "-wd", "-N"), 1) | {
    "-cwd": 0,
    "-terse": 0,
    "-notify": 0,
}
_NOT_FOR_PROBES = _BATCH_ONLY | {"-q": 1, "-pe": 2, "-m": 1, "-M": 1, "-now": 1, "-hold_jid": 1, "-a": 1, "-h": 0}


def shell_name(tag: str) -> str:
    """qlogin takes none of the options in which other jobs carry their tag."""
    return f"shell-{tag}"


def new_shell(spec: ShellSpec, program: str, projects: Sequence[str], site: Site) -> Command:
    words = [program, "-now", "n", *_options(spec, _BATCH_ONLY, projects, site)]
    if spec.tag:
        words += ["-N", shell_name(spec.tag)]
    if program == "qrsh":
        words += [*_IN_A_TERMINAL, *_SHELL_UNDER_QRSH]
    return Command(words, base_env=spec.environment)


def probe_options(spec: ShellSpec, projects: Sequence[str], site: Site) -> list[str]:
    """What the site demands of any job, without a queue, since the node decides that."""
    return _options(replace(spec, queue=None), _NOT_FOR_PROBES, projects, site)


def _options(spec: ShellSpec, left_out: Mapping[str, int], projects: Sequence[str], site: Site) -> list[str]:
    """The directives come first, so that the keys override them."""
    words: list[str] = []
    for line in directives.SYNTAX.as_lines(spec.directives):
        rest = split_words(line.removeprefix(directives.SYNTAX.prefix), comments=True)
        while rest:
            if rest[0] in left_out:
                del rest[: 1 + left_out[rest[0]]]
            else:
                words.append(rest.pop(0))
    written = directives.read([shlex.join(words)])
    return [*words, *request(spec.as_job(), written, site).options, *account_options(spec.account, projects)]


def why_ended(job: Job | None, status: int, output: bytes, now: float) -> str | None:
    """qlogin says nothing when its job is killed, but the job stays listed for a moment."""
    text = decode(output).replace("\r", "")
    if job and "d" in (job.native_state or ""):
        return f"The shell's job, {job.id}, was cancelled."
    if job and status == _KILLED and job.started_at and job.time_limit and now - job.started_at >= job.time_limit - 2:
        return f"The shell's job, {job.id}, reached its time limit."
    if status and job is None and not _STARTED.search(text) and (reasons := _REFUSAL.findall(text)):
        return f"Grid Engine refused the shell: {one_line(' '.join(reasons), 400)}"
    return None


def attach(job: Job, options: Sequence[str], site: Site) -> Command:
    if not job.hosts or job.state.is_waiting or job.state.is_final:
        raise Refused(f"{job.ref} is not running on a node.")
    if site.settings.node_access == "none":
        raise Refused('The config\'s node_access is "none", so qdeck opens no shell on a node.')
    words = ["/bin/sh", "-c", 'cd "$1" 2>/dev/null; shift; exec "$@"', "sh", job.workdir or "."]
    if site.settings.node_access == "ssh":
        return Command(["ssh", "-t", "--", _checked(job.hosts), shlex.join([*words, *LOGIN_SHELL])], scheduler=False)
    return Command([*_qrsh(job.hosts, "qdeck-shell"), *options, "-pty", "y", *words, *_SHELL_UNDER_QRSH])


def id_variables(job: Job) -> dict[str, str]:
    """As Grid Engine sets them. A task's number is not its `task_id` in an array that was renumbered from 1."""
    number, task = split_id(job.id)
    return {"JOB_ID": number, "SGE_TASK_ID": str(task or "undefined")}


def streams(job: Job, options: Sequence[str], site: Site) -> list[Command]:
    """With qrsh, as a job of its own. On a full node, a tightly integrated parallel job can still take a task."""
    if site.settings.node_access == "none":
        raise Refused('The config\'s node_access is "none", so qdeck runs nothing on a node.')
    node = _checked(job.hosts or "")
    if site.settings.node_access == "ssh":
        return [Command(["ssh", "-T", "-oBatchMode=yes", "--", node, "/bin/sh"], scheduler=False)]
    return [
        Command([*_qrsh(node, PROBE_NAME), *options, "/bin/sh"]),
        Command(["qrsh", "-inherit", "-noshell", node, "/bin/sh"], env=id_variables(job)),
    ]


def on_node(node: str, command: Command, options: Sequence[str], site: Site) -> Command:
    if site.settings.node_access == "ssh":
        # The login shell there may be tcsh, which can't take a quoted line break.
        words = ["ssh", "-oBatchMode=yes", "-oConnectTimeout=10", "--", _checked(node), "/bin/sh"]
        return Command(
            words, stdin=f"exec {shlex.join(command.argv)}\n".encode(errors="surrogateescape"), scheduler=False
        )
    return Command([*_qrsh(node, PROBE_NAME), *options, "-nostdin", *command.argv])


def obstacle(node: Node, site: Site, *, is_read_only: bool) -> str | None:
    """Why no command can be run on the node now."""
    access = site.settings.node_access
    if access == "none":
        return 'the config\'s node_access is "none"'
    if node.state is NodeState.DOWN:
        return "it is down"
    if access == "qrsh" and is_read_only:
        return "that would start a job, and the cluster is read-only"
    return "it has no free slot" if access == "qrsh" and node.slots_free == 0 else None


def _qrsh(node: str, name: str) -> list[str]:
    return ["qrsh", "-now", "y", "-noshell", "-N", name, "-hard", "-l", f"hostname={_checked(node)}"]


def _checked(node: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", node, re.ASCII):
        raise Refused(f"{node!r} is not a node's name.")
    return node
