"""The small jobs by which qdeck reaches a node's disk. They are not the user's work, so backends don't report them."""

from collections.abc import Iterable, Iterator

from qdeck_store.records import Job

PROBE_NAME = "qdeck-probe"


def without_probes(jobs: Iterable[Job]) -> Iterator[Job]:
    """A job that the user submitted under the same name has a tag."""
    return (job for job in jobs if job.name != PROBE_NAME or job.tag)
