"""The local queue, for the contract suite."""

from contextlib import contextmanager

from tests.contract.target import Target


class Local(Target):
    native_file = "#!/bin/sh\necho from a native file\n"
    survives_outage = None
    has_foreign_jobs = False

    @contextmanager
    def running(self, bed, qdeck):
        scratch = qdeck.root / "scratch"
        scratch.mkdir(exist_ok=True)
        yield {"scheduler": "local", "slots": 8, "scratch": [str(scratch)]}


TARGET = Local("local")
