"""Where a job's output goes."""

import posixpath
import re
from typing import NamedTuple

from qdeck_backends.gridengine.details import Details
from qdeck_backends.gridengine.tasks import split_id
from qdeck_backends.interface import Stream
from qdeck_store.records import Job

_VARIABLE = re.compile(r"\$(HOME|USER|JOB_ID|JOB_NAME|HOSTNAME|TASK_ID)")


class Outputs(NamedTuple):
    """A job's -wd, -o, -e and -j."""

    workdir: str
    stdout: str | None = None
    stderr: str | None = None
    merged: bool = False

    @classmethod
    def of(cls, details: Details, home: str) -> "Outputs":
        return cls(details.workdir or home, details.stdout, details.stderr, details.merged)

    def path(self, job: Job, stream: Stream, home: str) -> str | None:
        """None while it depends on a node that isn't known. It may turn out to be a folder."""
        stream = "stdout" if self.merged else stream
        written = self.stdout if stream == "stdout" else self.stderr
        if not written:
            return posixpath.join(self.workdir, default_name(job, stream))
        number, task = split_id(job.id)
        names = {"HOME": home, "USER": job.user, "JOB_ID": number, "JOB_NAME": job.name, "HOSTNAME": job.hosts}
        names["TASK_ID"] = str(task or 0)
        if not all(names[name] for name in _VARIABLE.findall(written)):
            return None
        path = _VARIABLE.sub(lambda match: names[match[1]] or "", re.sub(r"^~(?=/|$)", "$HOME", written))
        return posixpath.normpath(posixpath.join(self.workdir, path))


def default_name(job: Job, stream: Stream) -> str:
    """The file's name where the job gives none, or only a folder."""
    return f"{job.name}.{stream[3]}{job.id}"


def path_of_directive(value: str | None) -> str | None:
    """The first path in `[host]:path,...`."""
    return re.sub(r"^[^/:]*:", "", value.partition(",")[0]) if value else None
