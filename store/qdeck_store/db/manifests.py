"""Reading manifests, copies, and the folders of jobs that have left the history."""

import json
import re
from collections.abc import Collection

from qdeck_store.db.reader import Reader
from qdeck_store.db.rows import IN_LIST
from qdeck_store.db.snapshots import snapshot_made_in
from qdeck_store.manifests import OLD_JOB_FIELDS, Copies, Copy, Manifest, Version, unpack, unpack_copies
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.safe import storable

_WITHIN = "substr(rtrim({0}, '/') || '/', 1, length(rtrim({1}, '/')) + 1) = rtrim({1}, '/') || '/'"
# Whether a row's folder holds the path that is a query's second parameter, or lies in it.
ABOVE_OR_BELOW = f"({_WITHIN.format('folder', '?2')} OR {_WITHIN.format('?2', 'folder')})"


def manifest_of(reader: Reader, tag: str | None) -> Manifest | None:
    query = "SELECT folder, is_own_folder, since, files, is_removed FROM manifests WHERE tag = ?"
    for folder, is_own_folder, since, data, is_removed in reader.db.execute(query, (tag,)).fetchall():
        versions, inputs, digest = unpack(data)
        files = {name: Version(*version) for name, version in versions.items()}
        return Manifest(folder, bool(is_own_folder), since, files, tuple(inputs), digest, bool(is_removed))
    return None


def copies_in(reader: Reader, cluster: str, folder: str) -> Copies:
    """A snapshot's files count as uploads. Its manifest has them, so they are not stored a second time."""
    query = "SELECT files FROM copies WHERE cluster = ? AND folder = ?"
    found = reader.db.execute(query, (cluster, storable(folder))).fetchall()
    copies = unpack_copies(found[0][0]) if found else {}
    snapshot = snapshot_made_in(reader, cluster, folder)
    if snapshot and (manifest := manifest_of(reader, snapshot.tag)):
        for name, version in manifest.files.items():
            frozen = Copy(f"{snapshot.origin}/{name}", version.size, version.hash, None, frozen_at=snapshot.made_at)
            copies[name] = [frozen, *copies.get(name, ())]
    return copies


def copies_around(reader: Reader, cluster: str, folder: str) -> Copies:
    """Those of a folder's files, even where they were copied as part of a folder above or below."""
    folder = storable(folder)
    related = f"cluster = ?1 AND {ABOVE_OR_BELOW}"
    above = f"cluster = ?1 AND store NOT NULL AND {_WITHIN.format('?2', 'folder')}"
    snapshots = reader.db.execute(f"SELECT folder FROM snapshots WHERE {above}", (cluster, folder)).fetchall()
    others = reader.db.execute(f"SELECT folder FROM copies WHERE {related} ORDER BY rowid", (cluster, folder))
    copies: Copies = {}
    start = f"{folder.rstrip('/')}/"
    for (other,) in dict.fromkeys([*snapshots, *others.fetchall()]):
        for name, own in copies_in(reader, cluster, other).items():
            if (path := f"{other.rstrip('/')}/{name}").startswith(start):
                copies.setdefault(path.removeprefix(start), []).extend(own)
    return copies


def own_folders(reader: Reader, cluster: str) -> dict[str, list[str]]:
    """Each folder that qdeck chose for a job and has not removed, with the tags of all the submits to it."""
    query = (
        "SELECT folder, json_group_array(tag) FROM manifests WHERE cluster = ? AND NOT is_removed"
        " GROUP BY folder HAVING max(is_own_folder)"
    )
    return {folder: json.loads(tags) for folder, tags in reader.db.execute(query, (cluster,)).fetchall()}


def jobs_tagged(reader: Reader, cluster: str, tags: Collection[str]) -> list[Job]:
    """Whole jobs, even those that have left the history."""
    clause, parameters = f"cluster = ? AND tag {IN_LIST}", (cluster, json.dumps(list(tags)))
    return [
        *_old_jobs(reader, clause, *parameters),
        *reader.select_jobs(f"parent_uid IS NULL AND {clause}", parameters),
    ]


def has_later_job(reader: Reader, job: Job, folder: str) -> bool:
    """Whether a job that came after this one has run in the folder."""
    query = (
        "SELECT 1 FROM jobs WHERE uid > ?1 AND parent_uid IS NULL AND cluster = ?2 AND workdir = ?3"
        " AND head_uid IS NOT ?1"
        " UNION ALL SELECT 1 FROM old_jobs WHERE uid > ?1 AND cluster = ?2 AND workdir = ?3 LIMIT 1"
    )
    return bool(reader.db.execute(query, (job.uid, job.cluster, storable(folder))).fetchall())


def jobs_working_in(reader: Reader, cluster: str, folder: str) -> list[Job]:
    """Whole jobs whose folder is this one or lies in it, even those that have left the history."""
    clause = "cluster = ?1 AND substr(workdir || '/', 1, length(?2)) = ?2"
    parameters = (cluster, f"{storable(folder)}/")
    return [
        *reader.select_jobs(f"parent_uid IS NULL AND {clause}", parameters),
        *_old_jobs(reader, clause, *parameters),
    ]


def taken_over_at(reader: Reader, job: Job, folder: str) -> float | None:
    """By the storage's clock, when the first job was submitted to the folder after this one was known to be over."""
    query = (
        "SELECT min(sent_at) FROM submissions JOIN manifests USING (tag, cluster)"
        " WHERE job_uid > ? AND created_at > ? AND cluster = ? AND folder = ?"
    )
    # Its own files may have told of its end long before a poll missed it.
    ends = [change.at for change in reader.state_changes(job.uid)[-1:] if change.new_state.is_final]
    over_at = min(filter(None, [job.left_at, *ends]), default=None)
    ((moment,),) = reader.db.execute(query, (job.uid, over_at, job.cluster, storable(folder))).fetchall()
    return None if moment is None else float(moment)


def unanswered_folders(reader: Reader, cluster: str) -> dict[str, str]:
    """By tag, the folders of submits that got no reply, and so may be jobs."""
    query = (
        "SELECT tag, folder FROM submissions JOIN manifests USING (tag, cluster)"
        " WHERE job_uid IS NULL AND status = 'sending' AND cluster = ?"
    )
    return dict(reader.db.execute(query, (cluster,)).fetchall())


def old_job(reader: Reader, uid: int) -> Job | None:
    """A job that has left the history, with only what `fetch` needs."""
    return next(iter(_old_jobs(reader, "uid = ?", uid)), None)


def find_old_job(reader: Reader, ref: str) -> Job | None:
    """The newest under `CLUSTER:ID`, or under a bare id that only one cluster had. A task gives its array."""
    cluster, _, job_id = storable(ref).strip().rpartition(":")
    array_id = re.sub(r"[_./](\d+|\[[\d:-]+\])$", "", job_id)
    clause = "id IN (?1, ?2) AND ?3 IN ('', cluster) ORDER BY id = ?1, uid"
    found = _old_jobs(reader, clause, job_id, array_id, cluster)
    return found[-1] if len({job.cluster for job in found}) == 1 else None


def _old_jobs(reader: Reader, clause: str, *parameters: object) -> list[Job]:
    rows = reader.db.execute(f"SELECT {', '.join(OLD_JOB_FIELDS)} FROM old_jobs WHERE {clause}", parameters).fetchall()
    jobs = (Job(**dict(zip(OLD_JOB_FIELDS, row, strict=True))) for row in rows)
    return [job._replace(state=State(job.state)) for job in jobs]
