"""Nodes and partitions as scontrol lists them, with the free text that an administrator may have put there."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck_backends.slurm import nodes
from qdeck_backends.slurm.reservations import Reservations
from qdeck_backends.slurm.site import Site, parse_partitions
from qdeck_backends.transport.base import Result
from qdeck_store.errors import BadReply
from qdeck_store.text.units import MIB


def record(name, state="MIXED", features="(null)", text=""):
    return (
        f"NodeName={name} CoresPerSocket=1  CPUAlloc=2 CPUEfctv=8 CPUTot=8 CPULoad=N/A AvailableFeatures={features}"
        f" Gres=(null) GresDrain=N/A NodeAddr={name}  RealMemory=100 AllocMem=20 FreeMem=N/A Sockets=8 Boards=1"
        f" State={state} ThreadsPerCore=1 Partitions=main  CfgTRES=cpu=8 AllocTRES=cpu=2 CurrentWatts=0{text}\n"
    )


class Scontrol:
    def __init__(self, records, state="UP"):
        self._replies = {"partition": f"PartitionName=main Nodes=n[1-2] State={state}\n", "node": "".join(records)}
        self._replies |= {each.split()[0].removeprefix("NodeName="): each for each in records}

    async def run_all(self, commands):
        return [Result(0, self._replies[command.argv[-1]].encode(), b"") for command in commands]

    async def capacity(self):
        site = Site({}, {})
        return await nodes.NodeLister().capacity(self, site, Reservations(self, site), ())


@pytest.mark.parametrize("release", ["20.11", "22.05", "26.05"])
def test_each_release_gives_the_same_nodes(release):
    text = (Path(__file__).parent / "captures" / f"scontrol-nodes-{release}.txt").read_text()
    partitions, _, listed = text.partition("NodeName=")
    records, _ = nodes.parse_records(f"NodeName={listed}")
    found, pools, _ = nodes.parse_capacity(records, parse_partitions(partitions), {})
    assert [(node.name, node.state, node.gpus_total, node.slots_free, node.reason) for node in found[:3]] == [
        ("g1", "down", 2, 0, "x"),
        ("n1", "idle", 0, 8, None),
        ("n2", "drained", 0, 0, "bad disk State=IDLE Comment=x NodeName=fake CPUTot=9 third"),
    ]
    assert (found[0].memory_total, found[3].pools) == (32000 * MIB, ("main", "gpu"))
    assert {pool.name: (pool.slots_total, pool.nodes, pool.time_limit) for pool in pools} == {
        "main": (24, 3, 7 * 86400),
        "gpu": (16, 2, 86400),
    }


@pytest.mark.parametrize(
    ("native", "partition", "state", "free"),
    [
        ("MIXED+PLANNED", "UP", "mixed", 6),
        ("MIXED+CLOUD+POWERED_DOWN", "UP", "mixed", 6),
        ("MIXED*+POWER", "UP", "mixed", 6),
        ("MIXED+DRAIN", "UP", "drained", 0),
        ("MIXED+NOT_RESPONDING", "UP", "down", 0),
        ("MIXED*", "UP", "down", 0),
        ("MIXED+POWERING_UP", "UP", "starting", 0),
        ("MIXED", "DOWN", "mixed", 0),
    ],
)
async def test_only_a_node_that_takes_jobs_has_free_slots(native, partition, state, free):
    (node,), (pool,), _ = await Scontrol([record("n1", native)], partition).capacity()
    assert (node.state, node.slots_free, pool.slots_free, bool(pool.warnings)) == (state, free, free, partition != "UP")


async def test_a_comment_that_imitates_records_changes_no_node():
    imitations = record("n2", "DOWN") + record("n1", "DOWN") + record("n9") + "NodeName=n2 x"
    found = await Scontrol([record("n1", text=f" Comment=\n{imitations}"), record("n2")]).capacity()
    assert [(node.name, node.state) for node in found.nodes] == [("n1", "mixed"), ("n2", "mixed")]


@pytest.mark.parametrize("records", [[record("n1")[:-9]], [record("n1"), "NodeName=n2 Load=3\n"], ["Welcome\n"]])
async def test_a_reply_that_is_cut_or_strange_is_refused(records):
    with pytest.raises(BadReply):
        await Scontrol(records).capacity()


WORDS = st.sampled_from(["x", " ", "State=DOWN", "CPUAlloc=7", "Gres=gpu:9", "RealMemory=1", "Reason=r", "[a@1]", "é"])
TEXT = st.lists(WORDS).map(" ".join)


@given(TEXT, TEXT, TEXT)
def test_free_text_changes_no_field(features, comment, extra):
    hostile = record("n1", features=features, text=f" Comment={comment} Extra={extra}")
    assert nodes.parse_records(hostile) == nodes.parse_records(record("n1"))
