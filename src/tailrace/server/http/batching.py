"""Gathers the requests that arrive while a blocking call runs, so that the next call serves all."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_BATCH = 256


class Batches(Generic[Item, Result]):
    """For one event loop. `run` gives a result for each item, and has one call a group at a time.

    An item never joins a call that has begun, so its result is no older than its request.
    """

    def __init__(self, run: Callable[[list[Item]], Sequence[Result]], threads: Executor) -> None:
        self._run = run
        self._threads = threads
        self._waiting: dict[Hashable, deque[tuple[Item, asyncio.Future[Result]]]] = {}
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}

    def submit(self, group: Hashable, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        if (waiting := self._waiting.get(group)) is None:
            waiting = self._waiting[group] = deque()
            self._tasks[group] = asyncio.create_task(self._serve(group))
        waiting.append((item, future))
        return future

    async def _serve(self, group: Hashable) -> None:
        loop, waiting = asyncio.get_running_loop(), self._waiting[group]
        try:
            while batch := [waiting.popleft() for _ in range(min(len(waiting), _MAX_BATCH))]:
                items = [item for item, _ in batch]
                try:
                    results = await loop.run_in_executor(self._threads, self._run, items)
                except Exception as error:
                    for _, future in batch:
                        if not future.done():
                            future.set_exception(error)
                else:
                    for (_, future), result in zip(batch, results, strict=True):
                        if not future.done():
                            future.set_result(result)
        finally:
            del self._waiting[group], self._tasks[group]
