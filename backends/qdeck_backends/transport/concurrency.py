"""Making many requests to a web service, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

MOST_AT_ONCE = 8

T = TypeVar("T")


async def gather_some(steps: Iterable[Awaitable[T]]) -> list[T]:
    """The results of many requests, in order, made a few at a time.

    `steps` is drawn from lazily, and the first failure ends the others.
    """
    numbered = enumerate(steps)
    results: dict[int, T] = {}

    async def work() -> None:
        for number, step in numbered:
            results[number] = await step

    workers = [asyncio.ensure_future(work()) for _ in range(MOST_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    return [results[number] for number in sorted(results)]


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[object]]) -> None:
    await gather_some(map(act, items))
