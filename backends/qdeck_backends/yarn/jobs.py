"""Listing applications, and the jobs and tasks that they stand for."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing

from qdeck_backends.yarn.applications import LIVE, Application, application_id, read_applications, to_job
from qdeck_backends.yarn.kept import Entry
from qdeck_backends.yarn.site import YarnSite
from qdeck_store.bad_records import PARSING_ERRORS, is_unreadable, unreadable
from qdeck_store.records import Job
from qdeck_store.states import State

# Above this many, one listing is cheaper than asking for each.
MOST_ASKED_SINGLY = 3
_JOBS_PER_BATCH = 2000
# For so long, an application that the manager doesn't know never arrived. Later it may have run and been forgotten.
_SURELY_REMEMBERED = 3600
_MAY_HAVE_RUN = "It was sent, but no reply came, and the ResourceManager may have forgotten it since."
_LIVE_QUERY = {"states": ",".join(LIVE)}


async def list_records(site: YarnSite) -> AsyncGenerator[Sequence[Application | Job], None]:
    """Other tools' applications as they are listed, and then qdeck's own as jobs, which takes their journals."""
    own: list[Application] = []
    # Read first, so that one which is sent meanwhile is not missed.
    kept = [entry for entry in await kept_entries(site) if not entry.job.state.is_final]
    async with aclosing(_listing(site, _LIVE_QUERY)) as batches:
        async for apps in batches:
            own += [app for app in apps if app.tags]
            yield [app for app in apps if not app.tags]
    site.tracker.keep_only(listed := {app.id for app in own})
    jobs = await jobs_of(site, own) + [job for entry in kept if entry.job.id not in listed for job in entry.jobs()]
    for start in range(0, len(jobs), _JOBS_PER_BATCH):
        yield jobs[start : start + _JOBS_PER_BATCH]


async def look(site: YarnSite, jobs: Sequence[Job], query: Mapping[str, str] = _LIVE_QUERY) -> list[Job]:
    """These jobs as they are now. If they are many, only those that `query` lists."""
    app_ids = {application_id(job) for job in jobs}
    kept = await kept_entries(site, app_ids)
    app_ids -= {entry.job.id for entry in kept}
    if len(app_ids) <= MOST_ASKED_SINGLY:
        apps = await site.applications_by_id(app_ids)
    else:
        apps = await applications_where(site, query, app_ids)
    ids = {job.id for job in jobs}
    found = await jobs_of(site, apps) + [job for entry in kept for job in entry.jobs()]
    return [job for job in found if job.id in ids or job.parent_id in ids or is_unreadable(job)]


async def kept_entries(site: YarnSite, app_ids: Collection[str] | None = None) -> list[Entry]:
    """The applications that the manager doesn't have. It is asked about those whose sending was cut short."""
    entries = {entry.job.id: entry for entry in site.kept.entries(app_ids)}
    in_doubt = [entry for entry in entries.values() if entry.sent_at and not entry.job.state.is_final]
    arrived = {app.id for app in await site.applications_by_id(entry.job.id for entry in in_doubt)}
    now = site.transport.clock.now()
    for entry in in_doubt:
        if entry.job.id in arrived:
            site.kept.remove(entries.pop(entry.job.id).job.id)
        elif now - (entry.sent_at or now) > _SURELY_REMEMBERED:
            entries[entry.job.id] = site.kept.end(entry, State.ENDED, now, _MAY_HAVE_RUN)
    return list(entries.values())


async def jobs_of_user(site: YarnSite, user: str) -> list[Job]:
    return await jobs_of(site, await applications_where(site, {**_LIVE_QUERY, "user": user}))


async def applications_where(
    site: YarnSite, query: Mapping[str, str], ids: set[str] | None = None
) -> list[Application]:
    async with aclosing(_listing(site, query)) as batches:
        return [app async for apps in batches for app in apps if ids is None or app.id in ids]


async def jobs_of(site: YarnSite, apps: Iterable[Application]) -> list[Job]:
    """A job for each application, or for each task of the user's own arrays."""
    plain, followed = [], []
    for app in apps:
        if app.user == site.user and (request := site.tracker.request(app)):
            followed.append(site.tracker.jobs(app, as_one_job(site, app), request))
        else:
            plain.append(as_one_job(site, app))
    return plain + [job for jobs in await asyncio.gather(*followed) for job in jobs]


def as_one_job(site: YarnSite, app: Application) -> Job:
    if app.problem:
        return unreadable(app.id, app.problem)
    try:
        return to_job(app._replace(queue=site.pool_name(app.queue)))
    except PARSING_ERRORS as error:
        return unreadable(app.id, error)


async def _listing(site: YarnSite, query: Mapping[str, str]) -> AsyncGenerator[list[Application], None]:
    whose = {"user": site.user} if site.config.users == "me" else {}
    async with aclosing(site.manager.applications({**whose, **query})) as batches:
        async for batch in batches:
            yield read_applications(batch, site.manager.endpoint)
