import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tailrace.server.http.batching import Batches
from tests.support.waiting import DEADLINE


def test_requests_share_the_next_call_and_a_stuck_group_holds_up_no_other():
    calls, begun, released = [], Event(), Event()

    def run(items):
        calls.append(items)
        if items == [1]:
            begun.set()
            assert released.wait(DEADLINE)
        return [10 // item for item in items]

    async def requests(batches):
        first = batches.submit("stuck", 1)
        assert await asyncio.to_thread(begun.wait, DEADLINE)
        second, left, third = (batches.submit("stuck", item) for item in (2, 3, 5))
        left.cancel()
        with pytest.raises(ZeroDivisionError):
            await batches.submit("other", 0)
        assert await batches.submit("other", 10) == 1
        released.set()
        return await asyncio.gather(first, second, third)

    with ThreadPoolExecutor(2) as threads:
        assert asyncio.run(requests(Batches(run, threads))) == [10, 5, 2]
    assert calls == [[1], [0], [10], [2, 3, 5]]
