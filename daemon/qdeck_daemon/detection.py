"""Finding out which schedulers answer on a host."""

import asyncio
from dataclasses import replace

from qdeck_backends.registry import backend_class
from qdeck_backends.transport.base import Transport
from qdeck_store import schedulers
from qdeck_store.errors import NotConnected, QdeckError


async def detect_schedulers(transport: Transport, timeout: float) -> list[str]:
    names = [name for name in schedulers.installed() if name not in schedulers.NEEDS_URL]
    answers = await asyncio.gather(*(_answers(name, transport, timeout) for name in names))
    return [name for name, answered in zip(names, answers, strict=True) if answered]


async def _answers(scheduler: str, transport: Transport, timeout: float) -> bool:
    try:
        probe = backend_class(scheduler).probe
        return probe is not None and (await transport.run(replace(probe, timeout=timeout))).status == 0
    except NotConnected:
        raise
    except QdeckError:
        return False
