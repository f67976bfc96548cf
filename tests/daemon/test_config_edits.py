"""What an edit of the config disturbs, and what it leaves alone."""

import asyncio

from tests.daemon.conftest import CONFIG


async def test_only_a_new_route_ends_the_connection(rig):
    first = rig.worker.link
    for edit, shared in (('queue = "gpu"\n', True), ('host = "elsewhere"\n', False)):
        rig.paths.config.write_text(CONFIG + edit)
        await rig.fleet.follow_config()
        assert rig.worker.link is not first
        assert (rig.worker.link.transport is first.transport) == shared


async def test_a_file_caught_in_the_middle_of_a_save_drops_no_cluster(rig):
    worker = rig.worker
    rig.paths.config.write_text("")
    asyncio.get_running_loop().call_soon(rig.paths.config.write_text, CONFIG)
    await rig.fleet.follow_config()
    assert rig.worker is worker
