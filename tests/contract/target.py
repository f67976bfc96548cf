"""What the contract suite needs to know about a cluster, beyond the abilities that qdeck reports for it."""

from contextlib import contextmanager

EVERYWHERE = frozenset({"submit", "kill", "restart", "logs", "array", "upload", "scratch"})


class Target:
    """A backend that needs more than these defaults sets `TARGET` in tests/backends/NAME/target.py."""

    # The test bed's service, or None for a cluster that `make test` can run.
    service = None
    # Abilities and job-file keys that it must declare. For the others, a clear refusal passes.
    promises = EVERYWHERE
    # Options for every submit, such as a small memory request.
    submit_options = ()
    # A file of the scheduler's own kind that names its job `native` and prints `from a native file`.
    native_file = None
    # Whether a running job keeps its state while the controller is away; None if there is no controller.
    survives_outage = True
    # Whether the scheduler has job names that others can set, so that `submit_named` works.
    has_foreign_jobs = True

    def __init__(self, name, **facts):
        self.name = name
        vars(self).update(facts)

    @contextmanager
    def running(self, bed, qdeck):
        """Give the cluster's config table. A stand-in starts here, and may add variables to `qdeck.env`."""
        yield bed.cluster(self.service)

    def outage(self, bed):
        """A context in which the controller doesn't answer."""
        return bed.stopped(self.service)

    def blocking_options(self, cluster):
        """Submit options that leave a job pending. Needed only where jobs can be held."""
        slots = max(node["slots_total"] for node in cluster.qdeck.json("slots"))
        return ["--slots", slots + 1]

    def scratch_roots(self, cluster):
        """The paths at which this process sees each node's scratch; none if it can't."""
        return []

    def submit_named(self, bed, name):
        """Queue a lasting job behind qdeck's back, as the same user, named by the bytes `name`.

        Give its id, or None if the scheduler refuses the name. The suite kills it.
        """
        raise NotImplementedError
