"""task-spooler, the scheduler of the example in docs/contributing/extending.md."""

from tests.clusters.service import Programs


class Spooler(Programs):
    """Only installs the program, which starts a server of its own on first use."""

    name = "spooler"
    packages = ("task-spooler",)


SERVICE = Spooler()
