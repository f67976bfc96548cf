"""The probe, run by a real shell."""

import os
import shutil

from qdeck_backends.batch.probe import parse_probe, probe_command
from qdeck_backends.batch.scratch import MAX_NODES, check_scratch, measure_here, measure_scratch, scratch_paths
from qdeck_backends.testing.waiting import eventually
from qdeck_backends.transport.base import Result
from qdeck_store.config.loading import ClusterConfig

DF = shutil.which("df")


def config(*scratch, shared=()):
    return ClusterConfig("hpc", "slurm", scratch=tuple(map(str, scratch)), shared_scratch=tuple(map(str, shared)))


def df_of(source, kind):
    header = "Filesystem Type 1024-blocks Used Available Capacity Mounted on"
    return f"echo '{header}'; echo '{source} {kind} 900 300 600 34% /big disk'"


async def test_figures_are_the_systems_own_whatever_the_path(transport, tmp_path):
    (odd := tmp_path / "it's $x\n-y").mkdir()
    found, missing = await measure_here(transport, config(odd, tmp_path / "missing"), "me")
    facts = os.statvfs(odd)
    assert (found.node, found.path, found.bytes_total) == ("me", str(odd), facts.f_blocks * facts.f_frsize)
    assert (missing.bytes_total, missing.measured_at, missing.error) == (None, None, "No such file or directory.")


async def test_a_hung_mount_delays_no_other_and_is_not_asked_twice(transport, programs, tmp_path):
    asked, gate = tmp_path / "asked", tmp_path / "gate"
    gate.touch()
    programs(
        "df", f'case "$*" in *hung) echo >>{asked}; while [ -e {gate} ]; do sleep 0.2; done;; esac\nexec {DF} "$@"'
    )
    paths = [str(tmp_path / "hung"), str(tmp_path)]

    async def probe():
        return parse_probe(await transport.run(probe_command(paths, deadline=1)), paths)

    async def only_the_first_hangs():
        hung, well = await probe()
        return hung.hung and well.bytes_total and asked.exists()

    async def recovered():
        return not (await probe())[0].hung

    try:
        await eventually(only_the_first_hangs)
        await eventually(only_the_first_hangs)
        assert asked.read_text() == "\n"
    finally:
        gate.unlink()
    await eventually(recovered)


async def on_no_node(node, command):
    raise AssertionError("No node is reachable.")


async def test_the_login_hosts_disk_is_never_a_nodes(transport, tmp_path):
    rows = await measure_scratch(transport, config(tmp_path), ["n1", "n2"], [], on_no_node)
    assert [(row.node, row.bytes_total) for row in rows] == [("n1", None), ("n2", None)]


async def test_only_a_few_nodes_are_probed_and_one_that_fails_says_why(transport, tmp_path):
    async def on_node(node, command):
        return Result(1, b"", b"srun: error: job has ended")

    nodes = [f"n{number}" for number in range(50)]
    rows = await measure_scratch(transport, config(tmp_path), nodes, nodes, on_node)
    assert len(rows) == 50
    assert ["job has ended" in row.error for row in rows if row.error] == [True] * MAX_NODES


async def test_a_network_mount_is_shown_once_with_its_quota(transport, programs):
    programs("df", df_of("mds@o2ib:/big", "lustre"))
    programs(
        "lfs", "echo 'Filesystem kbytes quota limit grace files quota limit grace'; echo '/big 9* 8 20 6d 1 0 0 -'"
    )
    (row,) = await measure_scratch(transport, config("/big"), ["n1", "n2"], [], on_no_node)
    assert (row.node, row.bytes_free, row.inodes_total) == (None, 600 * 1024, None)
    assert (row.quota_used, row.quota_bytes, row.quota_grace) == (9 * 1024, 8 * 1024, "6d")


async def test_shared_scratch_that_only_the_nodes_mount(transport, programs):
    async def on_node(node, command):
        programs("df", df_of("fs0", "gpfs"))
        return await transport.run(command)

    (row,) = await measure_scratch(transport, config("/not-on-the-login-host"), ["n1", "n2"], ["n1"], on_node)
    assert (row.node, row.bytes_total) == (None, 900 * 1024)


async def test_doctor_on_scratch(transport, tmp_path):
    checks = await check_scratch(transport, config("/node-local", shared=[tmp_path, "/missing"]))
    assert [(check.ok, bool(check.remedy)) for check in checks] == [(True, False), (False, True), (True, False)]


async def test_paths_may_name_the_user(transport):
    account = await transport.account()
    paths = await scratch_paths(transport, config("~/s", "/s/$USER/${USER}", "/s/$USERS"))
    assert list(paths.values()) == [f"{account.home}/s", f"/s/{account.user}/{account.user}", "/s/$USERS"]
