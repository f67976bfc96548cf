"""Sites that wrap sbatch, keep things private, limit accounting, or run several clusters."""

import time
from contextlib import contextmanager

import pytest

from qdeck_backends.testing.waiting import eventually
from qdeck_daemon.detection import detect_schedulers
from qdeck_store.errors import Refused, Unreachable, UsageError
from tests.backends.slurm.conftest import connected
from tests.support.full_listings import count_full_listings, use_every_command

ON_ONE = pytest.mark.parametrize("cluster", [pytest.param("slurm", marks=pytest.mark.clusters("slurm"))], indirect=True)
ON_TWO = pytest.mark.clusters("slurm", "slurm-other")


def banner(number):
    news = "for n in $(seq 40); do echo 'Idle logins are timed out.'; done"
    return f"echo ==========; {news}; echo {number}; echo =========="


@ON_ONE
@pytest.mark.parametrize("stream", ["", ">&2"])
async def test_a_wrapper_s_refusal_gives_its_reason_and_not_its_banner(cluster, stream):
    bystander = cluster.sbatch("--hold", script="true")
    lines = f"{{ {banner(bystander.id)}; }} {stream}; echo 'Project x is not yours.'; exit 1"
    backend = await cluster.connect(setup=cluster.wrapped("sbatch", lines))
    with pytest.raises(Refused, match=r"^Slurm refused the job: Project x is not yours\.$"):
        await cluster.submit("true", backend=backend)


@ON_ONE
@pytest.mark.parametrize("ending", ["exit 0", "echo 'ERROR: the log is full'; exit 1"])
async def test_a_job_that_a_wrapper_sent_is_told_from_the_numbers_in_its_banner(cluster, ending):
    bystander = cluster.sbatch("--hold", script="true")
    lines = f'{banner(5551234567)}; $real "$@"; {banner(bystander.id)}; {ending}'
    backend = await cluster.connect(setup=cluster.wrapped("sbatch", lines))
    job = await cluster.submit("true", backend=backend, hold=True, name="mine")
    assert (await cluster.now(job)).name == "mine"


@contextmanager
def set_up_with(cluster, file, line, process):
    bed, path = cluster.bed, cluster.bed.root / cluster.service / file
    before = path.read_text()

    def restart_with(text):
        with bed.stopped(cluster.service, f"{cluster.service}.{process}"):
            path.write_text(text)
        bed.wait_for(cluster.service, "sacct -n -S now", env=bed.manifest(cluster.service)["env"])

    with bed.exclusive(cluster.service):
        try:
            restart_with(f"{before}{line}\n")
            yield
        finally:
            restart_with(before)


@ON_ONE
async def test_only_capacity_fails_where_nodes_and_partitions_are_private(cluster):
    with set_up_with(cluster, "slurm.conf", "PrivateData=nodes,partitions", "controller"):
        backend = await cluster.connect()
        assert "slurm" in await detect_schedulers(backend.transport, 60)
        job = await cluster.submit("true", backend=backend, hold=True)
        assert (await cluster.listing(backend))[job.id].state == "held"
        assert "It is held" in (await backend.explain(job)).summary
        assert [check for check in await backend.checks() if not check.ok] == []
        with pytest.raises(Unreachable, match="permission denied"):
            await backend.capacity()


@ON_ONE
async def test_a_window_that_the_site_refuses_is_split(cluster):
    job = await cluster.outcome(cluster.sbatch(script="true"))
    since = time.time() - 14 * 86400
    # As sacct refuses under MaxQueryTimeRange=3-0. The job is dated ten days back for it.
    lines = """
    for word; do case $word in --starttime=now-*) from=${word##*-};; --endtime=now-*) to=${word##*-};; esac; done
    [ $((${from:-0} - ${to:-0})) -lt 259200 ] || { echo 'Too wide of a date range in query' >&2; exit 95; }
    [ -z "$from" ] || [ "$from" -gt 864000 -a "${to:-0}" -le 864000 ] || exit 0
    exec $real "$@" ${from:+--starttime=now-3600 --endtime=now}"""
    backend = await cluster.connect(setup=cluster.wrapped("sacct", lines))

    async def found():
        return [each.state for each in await backend.ended_since(since) if each.id == job.id]

    assert await eventually(found) == ["succeeded"]


@pytest.fixture
async def clusters(bed, tmp_path):
    async with connected(bed, "slurm", tmp_path) as local, connected(bed, "slurm-other", tmp_path) as other:
        yield local, other


@ON_TWO
async def test_every_command_goes_to_the_configured_cluster_whatever_the_variables_say(clusters):
    _, other = clusters
    backend = await other.connect(setup="export SLURM_CLUSTERS=bed,other SBATCH_CLUSTERS=bed")
    script = "#!/bin/sh\n#SBATCH --clusters=other\nsrun hostname; python3 -c 'import time; time.sleep(600)'\n"
    job = await other.until(await other.submit(native=script, backend=backend), "running")
    assert (await other.listing(backend))[job.id].hosts == "o1"
    assert [node.name for node in (await backend.capacity()).nodes] == ["o1"]

    async def measured():
        return (await backend.usage(job)).peak_memory

    await eventually(measured)
    assert await backend.kill([job]) == {}
    assert (await eventually(lambda: backend.outcomes([job])))[0].state == "cancelled"


@ON_TWO
async def test_variables_that_name_clusters_never_mix_their_jobs(clusters):
    local, other = clusters
    both = await local.connect(setup="export SLURM_CLUSTERS=other,bed")
    here, there = await local.submit("true", backend=both, hold=True), await other.submit("true", hold=True)
    assert here.queue == "main"
    assert "far" not in {job.queue for job in (await local.listing(both)).values()}
    one = await local.connect(setup="export SLURM_CLUSTERS=other")
    assert (await local.listing(one))[there.id].tag == there.tag
    elsewhere = await local.connect(setup="export SBATCH_CLUSTERS=other")
    with pytest.raises(UsageError, match=r"SBATCH_CLUSTERS sends your jobs to other.*`slurm_cluster`"):
        await local.submit("true", backend=elsewhere)


@ON_TWO
async def test_a_job_that_the_site_sends_to_another_cluster_is_withdrawn(clusters):
    local, other = clusters
    backend = await local.connect(setup=local.wrapped("sbatch", 'exec $real --clusters=other "$@"'))
    with pytest.raises(Refused, match=r"to the cluster other, as job \d+.*qdeck has cancelled it"):
        await local.submit("true", backend=backend, hold=True, name="astray")
    assert {job.state for job in (await other.listing()).values() if job.name == "astray"} == {"cancelled"}


@ON_TWO
async def test_a_local_job_is_not_adopted_under_another_cluster_s_id(clusters):
    local, _ = clusters
    bystander = local.sbatch("--hold", script="true")
    backend = await local.connect(setup=local.wrapped("sbatch", f"echo '{bystander.id};other'"))
    with pytest.raises(Refused, match="to the cluster other"):
        await local.submit("true", backend=backend)
    assert (await local.now(bystander)).state == "held"


@pytest.mark.long
@pytest.mark.clusters("slurm")
def test_no_common_command_asks_for_every_users_jobs(bed, qdeck):
    qdeck.configure(hpc=bed.cluster("slurm"))
    with bed.exclusive("slurm"):
        before = count_full_listings(bed, "slurm")
        use_every_command(bed, qdeck)
        assert count_full_listings(bed, "slurm") == before
