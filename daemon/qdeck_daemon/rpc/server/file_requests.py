"""Requests about files on a cluster."""

from qdeck_daemon.actions import cleaning, diffing, files, results
from qdeck_daemon.actions import fetch as fetching
from qdeck_daemon.actions.inquiries import MAX_LOG_READ
from qdeck_daemon.rpc import messages
from qdeck_daemon.rpc.server.caller import Caller
from qdeck_daemon.rpc.server.services import Handlers, Services
from qdeck_store.answers import Clutter, Fetched, FileChange, FolderListing, LogChunk
from qdeck_store.db.snapshots import results_of
from qdeck_store.manifests import Results

handles = Handlers()


@handles(messages.Fetch)
async def fetch(services: Services, caller: Caller, request: messages.Fetch) -> Fetched:
    fleet, wanted = services.fleet, request.wanted
    job = fleet.job_even_if_old(request.uid)
    link = fleet.worker(job.cluster).link
    fetched = await fetching.fetch(link, job, wanted, caller.report)
    due = results_of(fleet.reader, job.tag)
    if due and due.folder == wanted.into and job.state.is_final and not (wanted.patterns or job.parent_uid):
        await results.note_fetched(link, job, fetched)
    return fetched


@handles(messages.FindResultsFolder)
async def find_results_folder(services: Services, caller: Caller, request: messages.FindResultsFolder) -> str:
    job = services.fleet.job_even_if_old(request.uid)
    return await results.results_folder(services.fleet.worker(job.cluster).link, job)


@handles(messages.BringResults)
async def bring_results(services: Services, caller: Caller, request: messages.BringResults) -> Results:
    return await services.results.bring(services.fleet.job(request.uid)[1], caller.report)


@handles(messages.Diff)
async def diff(services: Services, caller: Caller, request: messages.Diff) -> list[FileChange]:
    return await diffing.diff(services.fleet, request.uid, request.other_uid)


@handles(messages.ListFiles)
async def list_files(services: Services, caller: Caller, request: messages.ListFiles) -> FolderListing:
    return await files.entries(await files.locate(services.fleet, request.place), request.most, request.measure_for)


@handles(messages.ReadFile)
async def read_file(services: Services, caller: Caller, request: messages.ReadFile) -> LogChunk:
    place = await files.locate(services.fleet, request.place)
    return await files.read(place, request.offset, min(request.length, MAX_LOG_READ))


@handles(messages.GetFiles)
async def get_files(services: Services, caller: Caller, request: messages.GetFiles) -> Fetched:
    return await files.get(await files.locate(services.fleet, request.place), request.wanted, caller.report)


@handles(messages.PutFiles)
async def put_files(services: Services, caller: Caller, request: messages.PutFiles) -> tuple[list[str], list[str]]:
    place = await files.locate(services.fleet, request.place)
    return await files.put(place, request.source, caller.report, overwrite=request.overwrite)


@handles(messages.RemoveFiles)
async def remove_files(services: Services, caller: Caller, request: messages.RemoveFiles) -> None:
    await files.remove([await files.locate(services.fleet, place) for place in request.places])


@handles(messages.FindClutter)
async def find_clutter(services: Services, caller: Caller, request: messages.FindClutter) -> list[Clutter]:
    worker = services.fleet.worker(request.cluster)
    return await cleaning.find(worker, request.older, caller.report, unfetched=request.unfetched)


@handles(messages.RemoveClutter)
async def remove_clutter(services: Services, caller: Caller, request: messages.RemoveClutter) -> dict[str, str | None]:
    search = request.search
    worker = services.fleet.worker(search.cluster)
    return await cleaning.remove(worker, set(request.paths), search.older, caller.report, unfetched=search.unfetched)
