"""task-spooler, the scheduler of the example in docs/extending.md."""

from tests.clusters.service import Service


class Spooler(Service):
    """Only installs the program, which starts a server of its own on first use."""

    name = "spooler"
    packages = ("task-spooler",)

    def start(self, bed):
        return {}


SERVICE = Spooler()
