"""A folder of stand-in commands, and the queue that they serve."""

import getpass
import re
import shlex
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.slurm import serve
from benchmarks.slurm.model import Queue
from benchmarks.slurm.render import COMMANDS

ROOT = Path(__file__).parents[2]
_LISTING = re.compile(r"\t(squeue|sinfo)\t|\tshow\t(node|partition)$")


class Cluster:
    def __init__(self, size, nodes):
        self._temporary = tempfile.TemporaryDirectory(prefix="qd-slurm-")
        self.folder = Path(self._temporary.name)
        self.bin = self.folder / "bin"
        for folder in (self.bin, self.folder / "replies"):
            folder.mkdir()
        for name in ("arrays", "killed", "requests", "submitted"):
            (self.folder / name).touch()
        start = f"import sys; sys.path.append({str(ROOT)!r}); from benchmarks.slurm.serve import main; main()"
        for command in (*COMMANDS, "scancel", "sbatch"):
            words = shlex.join([sys.executable, "-ISc", start, str(self.folder), command])
            (self.bin / command).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
            (self.bin / command).chmod(0o755)
        self.serve(Queue(size, nodes, getpass.getuser(), int(time.time())))

    @property
    def table(self):
        """For qdeck's config."""
        return {"scheduler": "slurm", "setup": f"PATH={shlex.quote(str(self.bin))}:$PATH"}

    @property
    def requests(self):
        """Each command so far, as a list of words."""
        return [line.split("\t")[1:] for line in (self.folder / "requests").read_text().splitlines()]

    def reply_size(self, words):
        """In bytes, for a request that qdeck has made."""
        return Path(serve.reply_path(self.folder, self.queue.turn, "\t".join(["%s", *words]))).stat().st_size

    def serve(self, queue):
        self.queue = queue
        (self.folder / "draft").write_text(" ".join(map(str, queue)))
        (self.folder / "draft").replace(self.folder / "queue")

    def list_arrays(self, rows):
        """Add these to the queue, in place of the last ones. Each has squeue's id, state and reason."""
        (self.folder / "arrays").write_text("".join(" ".join(row) + "\n" for row in rows))
        for reply in (self.folder / "replies").iterdir():
            reply.unlink()

    def advance(self):
        self.serve(self.queue._replace(turn=self.queue.turn + 1))

    def prepare(self, turns):
        """Render qdeck's listings for the next turns now, so that doing it takes no core during a measurement."""
        for request in (each for each in self._listings() if ":^" in each or "\tshow\t" in each):
            for turn in range(self.queue.turn + 1, self.queue.turn + 1 + turns):
                serve.render(self.folder, self.queue._replace(turn=turn), request)

    def warm_up(self):
        """Render every program's listings for this turn."""
        for request in self._listings():
            serve.render(self.folder, self.queue, request)

    def _listings(self):
        asked = set((self.folder / "requests").read_text().splitlines())
        return [each for each in asked if _LISTING.search(each) and "--jobs" not in each]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._temporary.cleanup()
