"""A description for a job that came from plain condor_submit, written from the ads of its processes."""

import posixpath
import re
import shlex
from collections.abc import Mapping

from qdeck_backends.htcondor.accounting import left_before
from qdeck_backends.htcondor.classads import condor
from qdeck_backends.htcondor.dag_nodes import is_of_a_dag
from qdeck_backends.htcondor.directives import MAX_QUEUE_STATEMENTS
from qdeck_backends.htcondor.ids import cluster_of
from qdeck_backends.transfer.remote_files import read_range
from qdeck_backends.transport.base import Transport
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.text.safe import MAX_FILE_SIZE
from qdeck_store.text.units import format_size

# By lower-case name: the name as HTCondor writes it, and the value in ClassAd syntax.
Ad = dict[str, tuple[str, str]]

_UNIVERSES = {"5": "vanilla", "12": "local"}
# The attributes that a submit command makes from text.
_COMMANDS = {
    "cmd": "executable",
    "iwd": "initialdir",
    "in": "input",
    "out": "output",
    "err": "error",
    "userlog": "log",
    "transferexecutable": "transfer_executable",
    "shouldtransferfiles": "should_transfer_files",
    "whentotransferoutput": "when_to_transfer_output",
    "transferinput": "transfer_input_files",
    "transferoutput": "transfer_output_files",
    "preserverelativepaths": "preserve_relative_paths",
    "outputdestination": "output_destination",
    "streamout": "stream_output",
    "streamerr": "stream_error",
    "containerimage": "container_image",
    "dockerimage": "docker_image",
    "acctgroup": "accounting_group",
    "acctgroupuser": "accounting_group_user",
    "concurrencylimits": "concurrency_limits",
    "notifyuser": "notify_user",
    "jobprio": "priority",
    "requestcpus": "request_cpus",
    "requestmemory": "request_memory",
    "requestdisk": "request_disk",
    "requestgpus": "request_gpus",
    "requirements": "requirements",
}
_LOGS = ("out", "err", "userlog")
# An ad doesn't say which of its attributes were submitted, so these are the kinds that are copied.
_COPIED = re.compile(
    r"rank|transfercheckpoint|jobmaxretries|jobsuccessexitcode|jobnotification|jobflavour|maxruntime"
    r"|jobdurationcategory|accountinggroup|(?:remove)?killsig"
    r"|(?:want|request|require|periodic|onexit|allowed|success|singularity|project|desired|gpus|is_?[a-z]+job)\w*"
)
_COPIED_TO_A_DAG = re.compile(r"jobflavour|project\w*")
_DAG_OPTIONS = re.compile(r"-(?:max(?:idle|jobs|pre|post|hold)|priority|debug|outfile_dir)", re.IGNORECASE)
_DAG_FLAGS = re.compile(r"-(?:usedagdir|(?:dont)?alwaysrunpost|allowversionmismatch|import_env)", re.IGNORECASE)
_ENVIRONMENT_OF = re.compile(r'^My\.QdeckEnvironmentOf = "(\d+)\.(\d+) (\d+)"$', re.MULTILINE)


async def recall(transport: Transport, job: Job) -> JobSpec:
    if job.parent_id and not job.is_manager and is_of_a_dag(job):
        raise Refused(f"It is a node of the DAG {job.cluster}:{job.parent_id}.")
    cluster = cluster_of(job.id)
    ads = await _ads(transport, cluster, job.submitted_at or 0)
    first = ads.get(0) or next(iter(ads.values()), None)
    if first is None:
        raise Refused("Neither the queue nor the history has its ad.")
    if is_of_a_dag(job):
        return await _dag(transport, first)
    total = int(_text(first, "totalsubmitprocs") or len(ads))
    if total > MAX_QUEUE_STATEMENTS:
        raise Refused(f"qdeck rebuilds the description of at most {MAX_QUEUE_STATEMENTS:,} processes.")
    if set(ads) != set(range(total)):
        raise Refused("HTCondor doesn't have the ads of all its processes.")
    if _text(first, "interactivejob") == "true":
        raise Refused("It is a shell, so it has no script.")
    if _text(first, "jobuniverse") not in _UNIVERSES or "dagmanjobid" in first:
        raise Refused("It belongs to a DAG, or to a universe that qdeck doesn't rebuild.")
    lines = [f"# Rebuilt from the ads of job {cluster}.", f"universe = {_UNIVERSES[_text(first, 'jobuniverse')]}"]
    before: dict[str, str] = {}
    for process in range(total):
        settings = dict.fromkeys(before, "") | _settings(ads[process], cluster, process)
        lines += [f"{name} = {value}".rstrip() for name, value in settings.items() if before.get(name) != value]
        lines.append("queue")
        before = settings
    name = _text(first, "jobbatchname") or None
    return JobSpec(name=name, native="\n".join([*lines, ""]), workdir=_text(first, "iwd"))


async def _dag(transport: Transport, ad: Ad) -> JobSpec:
    """Its file as it is now, with the options that condor_submit_dag passed on to DAGMan."""
    words = shlex.split(_text(ad, "arguments").replace("\\", "\\\\").replace('"', '\\"'))
    pairs = list(zip(words, [*words[1:], ""], strict=True))
    files = [value for word, value in pairs if word.lower() == "-dag"]
    if len(files) != 1:
        raise Refused("It runs several DAG files as one; submit them with condor_submit_dag.")
    args = [each for pair in pairs if _DAG_OPTIONS.fullmatch(pair[0]) for each in pair]
    args += [word for word in words if _DAG_FLAGS.fullmatch(word)]
    if config := re.search(r"\b_CONDOR_DAGMAN_CONFIG_FILE=([^\s']+)", _text(ad, "environment")):
        args += ["-config", config[1]]
    path = posixpath.join(_text(ad, "iwd"), files[0])
    chunk = await read_range(transport, path, 0, MAX_FILE_SIZE)
    if chunk.size > MAX_FILE_SIZE:
        raise Refused(f"{path} is larger than the limit of {format_size(MAX_FILE_SIZE)}.")
    copied = (pair for name, pair in ad.items() if _COPIED_TO_A_DAG.fullmatch(name))
    return JobSpec(
        name=None if (name := _text(ad, "jobbatchname")).endswith(f"+{_text(ad, 'clusterid')}") else name or None,
        native=chunk.data.decode("utf-8", "surrogateescape"),
        remote_file=path,
        args=tuple(args),
        workdir=_text(ad, "iwd"),
        account=_text(ad, "acctgroup") or None,
        directives=tuple(f"My.{name} = {_disarmed(value)}" for name, value in copied),
    )


async def with_environments(transport: Transport, description: str) -> str:
    """A rebuilt description only points to each process's environment, so that no secret in it reaches the store."""
    if not (pointer := _ENVIRONMENT_OF.search(description)):
        return description
    ads = await _ads(transport, int(pointer[1]), int(pointer[3]))

    def filled(match: re.Match[str]) -> str:
        if (ad := ads.get(int(match[2]))) is None:
            raise Refused(f"HTCondor no longer has the environment of job {match[1]}; submit its description again.")
        return f"My.Environment = {_disarmed(ad['environment'][1])}"

    return _ENVIRONMENT_OF.sub(filled, description)


async def _ads(transport: Transport, cluster: int, submitted_at: float) -> dict[int, Ad]:
    """By process. A schedd whose queue was wiped counts from 1 again, so older ads are left out."""
    since = int(submitted_at) - 3600
    wanted = ["-long", "-constraint", f"ClusterId == {cluster} && QDate >= {since}"]
    most = str(MAX_QUEUE_STATEMENTS + 1)
    queued = await transport.run(condor("condor_q", "-allusers", *wanted, "-limit", most))
    ads = parse_ads(queued.output("condor_q"))
    total = max((int(_text(ad, "totalsubmitprocs") or 1) for ad in ads.values()), default=None)
    if total != len(ads):
        recorded = await transport.run(condor("condor_history", *wanted, "-match", most, "-since", left_before(since)))
        ads = parse_ads(recorded.stdout) | ads
    return ads


def parse_ads(output: bytes) -> dict[int, Ad]:
    ads: dict[int, Ad] = {}
    for block in output.decode("utf-8", "surrogateescape").split("\n\n"):
        ad = {name.lower(): (name, value) for name, value in re.findall(r"^(\w+) = (.*)$", block, re.MULTILINE)}
        # A schedd points a spooled job at its spool, and keeps what was submitted under these names.
        for name in [name for name in ad if name.startswith("submit_")]:
            ad[name.removeprefix("submit_")] = (ad[name][0][len("submit_") :], ad[name][1])
        if (process := _text(ad, "procid")).isdecimal():
            ads.setdefault(int(process), ad)
    return ads


def _settings(ad: Ad, cluster: int, process: int) -> dict[str, str]:
    values = {name: _text(ad, name) for name in _COMMANDS}
    # The default follows what the first run used.
    values = {name: "" if "Usage" in value and name.startswith("request") else value for name, value in values.items()}
    values = {name: _disarmed(value) for name, value in values.items() if value not in ("", "undefined", "/dev/null")}
    for name in values.keys() & _LOGS:
        values[name] = _apart(values[name], cluster)
    settings = {_COMMANDS[name]: value for name, value in values.items()}
    if arguments := _disarmed(_text(ad, "arguments")):
        settings["arguments"] = '"' + arguments.replace('"', '""') + '"'
    elif arguments := _disarmed(_text(ad, "args")):
        settings["arguments"] = arguments.replace('"', '\\"')
    if (remaps := _disarmed(_text(ad, "transferoutputremaps"))) not in ("", "undefined"):
        pairs = (pair.partition("=") for pair in remaps.split(";") if pair.strip())
        renamed = (f"{name.strip()}={_apart(target.strip(), cluster)}" for name, _, target in pairs)
        settings["transfer_output_remaps"] = f'"{";".join(renamed)}"'
    copied = (pair for name, pair in ad.items() if _COPIED.fullmatch(name) and name not in _COMMANDS)
    settings |= {f"My.{name}": _disarmed(value) for name, value in copied if value != "undefined"}
    if _text(ad, "environment"):
        settings["My.QdeckEnvironmentOf"] = f'"{cluster}.{process} {_text(ad, "qdate")}"'
    return settings


def _apart(path: str, cluster: int) -> str:
    """A name with the old job's number was meant for one run. That number may be a sample's too, so it stays."""
    has_number = re.search(rf"(?<!\d){cluster}(?!\d)", posixpath.basename(path))
    return f"{path}.rerun-$(Cluster)" if has_number else path


def _text(ad: Mapping[str, tuple[str, str]], name: str) -> str:
    value = ad.get(name, ("", ""))[1]
    is_string = re.fullmatch(r'"(?:[^"]|(?<=\\)")*"', value)
    return value[1:-1].replace('\\"', '"') if is_string else value


def _disarmed(value: str) -> str:
    """`$$(…)` stays, as the schedd fills it in again."""
    return re.sub(r"(?<!\$)\$(?=\w*\()", "$(DOLLAR)", value)
