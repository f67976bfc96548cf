"""The settings of a new pool, and the request that they make."""

import ipaddress
import math
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from qdeck_backends.azure_batch import autoscale, images, nodes, script, sizes, windows, wire
from qdeck_backends.azure_batch.images import Image
from qdeck_backends.azure_batch.settings import Settings
from qdeck_backends.azure_batch.wire import Json
from qdeck_store.errors import UsageError
from qdeck_store.forms import Field, Kind
from qdeck_store.text.units import GIB

# The account that Batch gives password-less SSH between the nodes, which MPI needs on Linux.
MPI_USER = "qdeck-mpi"
# In the start task's working folder, where the Batch API can read it.
HOST_KEYS = "qdeck-host-keys"
PUBLISH_HOST_KEYS = f"cat /etc/ssh/ssh_host_*_key.pub > {HOST_KEYS}"
LINUX_MOUNT, WINDOWS_DRIVE = "qdeck", "S"
MAX_PACKAGES = 10

# SMB has no modes of its own, so every file gets these. Without noperm, `cp -p` fails for all but root.
_MOUNT_OPTIONS = "-o vers=3.0,dir_mode=0777,file_mode=0777,sec=ntlmssp,noperm,mfsymlinks"


SCALE_FIELDS = (
    Field("max_nodes", Kind.COUNT, help="The most nodes that it grows to while tasks wait. A new pool has 4."),
    Field("idle_timeout", Kind.DURATION, help="How long it idles before it shrinks to nothing. A new pool has 15m."),
    Field(
        "max_spot",
        Kind.COUNT,
        "Max Spot nodes",
        "The most Spot nodes: cheaper ones, used first, that Azure may take back.",
    ),
    Field("nodes", Kind.COUNT, "Fixed nodes", "A fixed number of nodes. They are billed until you delete them."),
    Field("spot", Kind.COUNT, "Fixed Spot nodes", "A fixed number of Spot nodes."),
)


class PoolSecrets(NamedTuple):
    # With it, the pool mounts the share.
    storage_key: str | None = None
    registry_password: str | None = None


def fields(supported: Sequence[Image]) -> tuple[Field, ...]:
    names = ("linux", "windows", *(image.name for image in supported))
    agents = tuple(sorted({image.agent for image in supported}))
    return (
        Field(
            "vm_size",
            label="VM size",
            choices=sizes.COMMON,
            default=sizes.COMMON[0],
            help="Any VM size that Batch offers.",
        ),
        Field("image", choices=names, default="linux", help="linux, windows, publisher:offer:sku or a gallery's id."),
        *SCALE_FIELDS,
        Field("slots_per_node", Kind.COUNT, help="The default is a slot for each core, or one slot with inter_node."),
        Field("inter_node", Kind.FLAG, "Inter-node", "Let nodes talk to each other, for MPI."),
        Field("packages", Kind.LIST, help="Application packages, as NAME or NAME:VERSION."),
        Field("start_task", Kind.LINES, help="Lines that each node runs as administrator before it takes work."),
        Field("check", Kind.LINES, help="Lines that must succeed after the start task, or the node takes no work."),
        Field("env", Kind.TABLE, "Variables", "A variable for the start task and the check, as NAME=VALUE."),
        Field("container", help="A Docker image. Every task runs in it, or in another that it names."),
        Field("os_disk", Kind.SIZE, "OS disk", "The size of each node's system disk; by default the image's."),
        Field("node_agent", choices=agents, help="The system of a custom image, like ubuntu 22.04."),
        Field("share", Kind.FLAG, "Mount the share", "Mount the cluster's file share, if it has one.", default=True),
        Field("ssh_from", Kind.LIST, "SSH from", "Addresses that may open a shell, like 203.0.113.0/24, or *."),
        Field("autoscale", Kind.LINES, help="A formula of your own that sets the node counts."),
        Field("subnet", help="The resource id of a subnet to put the nodes in."),
        Field("price_per_hour", Kind.NUMBER, help="What a node costs, to put a figure on the bill."),
        Field("node_memory", Kind.SIZE, help="A node's memory, for VM sizes that qdeck doesn't know."),
        Field("node_gpus", Kind.COUNT, "Node GPUs", "A node's GPUs, for VM sizes that qdeck doesn't know."),
    )


def request(
    name: str, values: Mapping[str, Any], supported: list[Image], settings: Settings, keys: PoolSecrets, now: float
) -> Json:
    """The body that creates the pool."""
    if not wire.ID.fullmatch(name):
        raise UsageError(f"A pool's name has at most 64 letters, digits, - and _, which {name!r} doesn't.")
    image = images.custom(supported, values["image"], values.get("node_agent"))
    image = image or images.choose(supported, values["image"], _size(values), "container" in values)
    stated = {
        nodes.PRICE: values.get("price_per_hour"),
        nodes.MEMORY: values.get("node_memory"),
        nodes.GPUS: values.get("node_gpus"),
    }
    body = {
        "id": name,
        "vmSize": _size(values),
        "virtualMachineConfiguration": _machine(values, image, settings, keys.registry_password),
        # Batch would spread tasks over the nodes, and so keep them all from going.
        "taskSchedulingPolicy": {"nodeFillType": "pack"},
        "taskSlotsPerNode": _slots(values),
        "enableInterNodeCommunication": bool(values.get("inter_node")),
        "applicationPackageReferences": _packages(values.get("packages", ()), settings),
        "startTask": _start_task(values, image),
        "networkConfiguration": _network(values, image),
        "mountConfiguration": keys.storage_key and [_mount(settings, keys.storage_key, image)],
        "userAccounts": [_mpi_user()] if values.get("inter_node") and not image.is_windows else None,
        "metadata": wire.pairs({key: str(value) for key, value in stated.items() if value}),
    }
    return {key: value for key, value in body.items() if value} | _scale(values, now)


def _size(values: Mapping[str, Any]) -> str:
    size = "_".join(values["vm_size"].split())
    return size if size.lower().startswith(("standard_", "basic_")) else f"Standard_{size}"


def _slots(values: Mapping[str, Any]) -> int:
    cores = sizes.cores_and_memory(_size(values))[0]
    slots: int = values.get("slots_per_node", 1 if values.get("inter_node") else cores or 1)
    if not 1 <= slots <= (most := min(4 * (cores or 64), 256)):
        raise UsageError(f"slots_per_node: {_size(values)} allows from 1 to {most}.")
    return slots


def _machine(values: Mapping[str, Any], image: Image, settings: Settings, registry_password: str | None) -> Json:
    machine: Json = {"imageReference": image.reference, "nodeAgentSKUId": image.agent}
    if "os_disk" in values:
        gibibytes, least = math.ceil(values["os_disk"] / GIB), 30
        if not least <= gibibytes <= 4095:
            raise UsageError(f"os_disk: Azure takes from {least}G to 4095G, and no less than the image needs.")
        machine["osDisk"] = {"diskSizeGB": gibibytes}
    if "container" in values:
        if image.is_windows or values.get("inter_node"):
            raise UsageError("container: qdeck runs containers only on Linux, and not with inter_node.")
        containers: Json = {"type": "dockerCompatible", "containerImageNames": [values["container"].strip()]}
        if registry_password:
            login = {"username": settings.registry_user, "password": registry_password}
            containers["containerRegistries"] = [{"registryServer": settings.registry} | login]
        machine["containerConfiguration"] = containers
    driver = sizes.nvidia_driver(_size(values))
    if driver and not image.is_custom and not (driver == "tesla" and image.has_tesla_driver):
        system, version = ("Windows", "1.4") if image.is_windows else ("Linux", "1.6")
        extension = {"publisher": "Microsoft.HpcCompute", "type": f"NvidiaGpuDriver{system}"}
        machine["extensions"] = [
            {"name": "gpu-driver", **extension, "typeHandlerVersion": version, "autoUpgradeMinorVersion": True}
        ]
    return machine


def is_fixed(values: Mapping[str, Any]) -> bool:
    """Whether these values ask for a fixed size."""
    counts = [key for key in ("nodes", "spot") if key in values]
    limits = [key for key in autoscale.KEYS if key in values]
    if counts and limits:
        raise UsageError(f"{counts[0]} is for a fixed pool, and {limits[0]} for one that sizes itself; give only one.")
    return bool(counts)


def _scale(values: Mapping[str, Any], now: float) -> Json:
    if formula := values.get("autoscale"):
        if any(values.get(key) for key in ("nodes", "spot", *autoscale.KEYS)):
            raise UsageError("autoscale: the formula sets the node counts, so leave out nodes, spot and their limits.")
    elif is_fixed(values):
        return {"targetDedicatedNodes": values.get("nodes", 0), "targetLowPriorityNodes": values.get("spot", 0)}
    else:
        formula = autoscale.new_policy(_slots(values), bool(values.get("inter_node")), values, now).formula()
    return {"enableAutoScale": True} | autoscale.settings_of(formula)


def _packages(names: Sequence[str], settings: Settings) -> list[Json]:
    if len(names) > MAX_PACKAGES:
        raise UsageError(f"packages: a pool takes at most {MAX_PACKAGES}.")
    references = []
    for name, _, version in (each.strip().partition(":") for each in names):
        if settings.resource_id and not name.startswith("/"):
            name = f"{settings.resource_id.rstrip('/')}/applications/{name}"
        references.append({"applicationId": name} | ({"version": version} if version else {}))
    return references


def _start_task(values: Mapping[str, Any], image: Image) -> Json | None:
    scripts = {key: values[key] for key in ("start_task", "check") if values.get(key, "").strip()}
    if image.is_windows:
        lines = [step for text in scripts.values() for step in windows.steps_of(text)]
        task: Json = {"commandLine": windows.command_line(lines, "start_task")} if lines else {}
    else:
        steps = [PUBLISH_HOST_KEYS] if values.get("ssh_from") else []
        for key in scripts:
            steps += [script.unpack(f"QDECK_{key.upper()}", key), f"/bin/bash -e -o pipefail {key}"]
        packed = {f"QDECK_{key.upper()}": script.pack(_telling(key) + text, key) for key, text in scripts.items()}
        task = {"commandLine": script.command_line(steps), "environmentSettings": wire.pairs(packed)} if steps else {}
    if task and (variables := {name: str(value) for name, value in values.get("env", {}).items()}):
        task["environmentSettings"] = [*task.get("environmentSettings", ()), *wire.pairs(variables)]
    return task | {"waitForSuccess": True, "userIdentity": script.ADMINISTRATOR} if task else None


def _telling(key: str) -> str:
    """Makes a script name the command that stopped it, since a test fails silently."""
    return f"trap 'echo \"{key} stopped at: $BASH_COMMAND\" >&2' ERR; "


def _network(values: Mapping[str, Any], image: Image) -> Json:
    network: Json = {"subnetId": values["subnet"]} if values.get("subnet") else {}
    if not (sources := [source.strip() for source in values.get("ssh_from", ())]):
        return network
    if image.is_windows:
        raise UsageError("ssh_from: qdeck opens shells only on Linux nodes.")
    for source in set(sources) - {"*"}:
        try:
            ipaddress.ip_network(source, strict=False)
        except ValueError:
            raise UsageError(f"ssh_from: {source!r} is not an address, a range like 203.0.113.0/24, or *.") from None
    rules = [("allow", source) for source in sources] + ([] if "*" in sources else [("deny", "*")])
    endpoint = {
        "name": "ssh",
        "protocol": "tcp",
        "backendPort": 22,
        "frontendPortRangeStart": 22000,
        "frontendPortRangeEnd": 22999,
        "networkSecurityGroupRules": [
            {"priority": priority, "access": access, "sourceAddressPrefix": source}
            for priority, (access, source) in enumerate(rules, 200)
        ],
    }
    return network | {"endpointConfiguration": {"inboundNATPools": [endpoint]}}


def _mount(settings: Settings, storage_key: str, image: Image) -> Json:
    share = {"accountName": settings.storage_account, "accountKey": storage_key, "azureFileUrl": settings.share_url}
    if image.is_windows:
        return {"azureFileShareConfiguration": share | {"relativeMountPath": WINDOWS_DRIVE}}
    return {"azureFileShareConfiguration": share | {"relativeMountPath": LINUX_MOUNT, "mountOptions": _MOUNT_OPTIONS}}


def _mpi_user() -> Json:
    """Nobody needs its password or key again, so neither is kept."""
    import asyncssh

    key = asyncssh.generate_private_key("ssh-rsa", key_size=3072).export_private_key("pkcs1-pem").decode()
    return {
        "name": MPI_USER,
        "password": secrets.token_urlsafe(24) + "aA1!",
        "elevationLevel": "nonadmin",
        "linuxUserConfiguration": {"sshPrivateKey": key},
    }
