"""Asking whether Slurm would take a job, and which key would answer a refusal."""

import re
from collections import Counter
from collections.abc import Mapping

from qdeck_backends.interface import Objection
from qdeck_backends.slurm import forecasts, submit, values
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.options import by_job_file_key
from qdeck_backends.slurm.plan import Submission
from qdeck_backends.slurm.site import Partition, Site, own_accounts
from qdeck_store.text.safe import decode
from qdeck_store.text.units import format_duration

# The first match decides. Slurm's refusal of an account also mentions the partition.
_TOPICS = (
    ("time", r"--time\b|time limit|wall ?(?:time|clock|duration)|run ?time"),
    ("memory", r"--mem\b|\bmemory\b|(?:Max|Min)Mem"),
    ("gpus", r"--gres\b|--gpus|MinGRES|generic resource|request (?:at least \w+|an?) GPU"),
    ("requirements", r"constraint|feature"),
    ("account", r"account\b|\bproject\b"),
    ("qos", r"--qos\b|invalid qos|specify a qos"),
    ("queue", r"partition|\bqueue\b"),
)
_FORBIDS = re.compile(r"\b(?:do not|don't|must not|may not|cannot|can't|not (?:allowed|permitted|supported))\b", re.I)
_USUAL_TIME = 3600


async def try_submit(tools: Tools, submission: Submission, site: Site) -> Objection | None:
    result = await tools.run(forecasts.trial(submission))
    if result.status == 0:
        return None
    words = str(submit.refusal(result))
    verdict = forecasts.verdict_in(decode(result.stderr))
    request = by_job_file_key(submission.options)
    # A site's plugin may chat about other things, so Slurm's own verdict comes first.
    key = topic(verdict) or topic(words)
    if key is None:
        return Objection(words)
    if key in ("memory", "gpus", "requirements") and key in request and _FORBIDS.search(words):
        return Objection(words, key, is_unwanted=True)
    choices = await _choices(tools, site, key, request, words)
    return Objection(words, key, next((each for each in choices if each != request.get(key)), None))


def topic(words: str) -> str | None:
    if words.startswith("Job violates accounting/QOS policy"):
        return None
    return next((key for key, pattern in _TOPICS if re.search(pattern, words, re.IGNORECASE)), None)


async def _choices(tools: Tools, site: Site, key: str, request: Mapping[str, str], words: str) -> list[str]:
    """Values that the site may accept, likeliest first."""
    partition = site.partitions.get(request.get("queue") or site.default_partition or "")
    if key == "time":
        limit = min(_USUAL_TIME, (partition and partition.time_limit) or _USUAL_TIME)
        asked = values.requested_time(request.get("time", ""))
        return [format_duration(limit if asked is None or asked > limit else 600)]
    if key == "account":
        return await own_accounts(tools, site.user)
    if key == "qos":
        result = await tools.run(slurm("sacctmgr", "-nP", "show", "assoc", f"user={site.user}", "format=qos"))
        return re.findall(r"[^,\s]+", decode(result.stdout))
    if key == "queue":
        return [each.name for each in site.partitions.values() if each.state == "up" and not each.is_hidden]
    if key == "requirements":
        return await _features(tools, partition, words)
    return {"memory": ["1G"], "gpus": ["1"]}[key]


async def _features(tools: Tools, partition: Partition | None, words: str) -> list[str]:
    """Those of the partition's nodes: first any that the refusal names, and then the commonest."""
    where = [f"--partition={partition.name}"] if partition else []
    result = await tools.run(slurm("sinfo", "--noheader", "--format=%D %f", *where))
    features: Counter[str] = Counter()
    for nodes, listed in re.findall(r"^(\d+) (.*)", decode(result.stdout), re.MULTILINE):
        features.update(dict.fromkeys(filter(values.text, re.findall(r"[^,\s]+", listed)), int(nodes)))
    named = set(re.findall(r"\w[\w-]*", words))
    return sorted(features, key=lambda each: (each not in named, -features[each]))
