"""qdeck's listings of later turns, each made from the one before, as rendering a million jobs takes many seconds."""

from itertools import chain
from pathlib import Path

from benchmarks.slurm import serve
from benchmarks.slurm.model import FIRST_ID
from benchmarks.slurm.render import squeue


def prepare_listings(cluster, turns):
    """qdeck must have listed this turn's jobs."""
    words = next(words for command, *words in cluster.requests if command == "squeue")
    queue = cluster.queue

    def reply(turn):
        return Path(serve.reply_path(cluster.folder, turn, "\t".join(["%s", "squeue", *words])))

    heading, *lines = reply(queue.turn).read_text().splitlines(keepends=True)
    by_number = dict(zip(queue.listed, lines, strict=True))
    for _ in range(turns):
        queue = queue._replace(turn=queue.turn + 1)
        changed = _changed(queue)
        only = ["--noheader", f"--jobs={','.join(map(str, changed))}"]
        by_number.update(zip(changed, squeue(queue, words + only, killed=(), epoch_times=True), strict=True))
        with reply(queue.turn).open("w") as file:
            file.writelines(chain([heading], map(by_number.get, queue.listed)))


def _changed(queue):
    """The listed jobs that differ from the turn before, or that it lacked."""
    listed, live = queue.listed, queue.live
    with_new_reason = (range(FIRST_ID + turn % 500, live.stop, 500) for turn in (queue.turn - 1, queue.turn))
    found = set().union(range(listed.start, live.start + queue.step), live[-queue.step :], *with_new_reason)
    return sorted(number for number in found if number in listed)
