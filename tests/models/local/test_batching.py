import asyncio
import threading

import pytest

from riskcurve.models.local.batching import Batcher, in_thread, stop_if_abandoned


def test_overlapping_calls_are_one_batch_and_each_gets_its_own_answers():
    batches = []

    def double(items):
        batches.append(items)
        return [2 * item for item in items]

    async def main():
        batcher = Batcher(double)
        together = await asyncio.gather(batcher.submit([1, 2]), batcher.submit([3]))
        return together, await batcher.submit([4])

    assert asyncio.run(main()) == ([[2, 4], [6]], [8])
    assert batches == [[1, 2, 3], [4]]


def test_a_failed_batch_fails_all_its_calls_and_no_later_one():
    async def main():
        batcher = Batcher(lambda items: [1 / item for item in items])
        calls = (batcher.submit([0]), batcher.submit([1]))
        return await asyncio.gather(*calls, return_exceptions=True), await batcher.submit([2])

    failed, later = asyncio.run(main())
    assert [type(error) for error in failed] == [ZeroDivisionError] * 2
    assert later == [0.5]


def test_cancelled_work_stops_at_its_next_check():
    started, resume, finished = threading.Event(), threading.Event(), threading.Event()

    def work():
        started.set()
        resume.wait()
        stop_if_abandoned()
        finished.set()

    async def main():
        task = asyncio.create_task(in_thread(work))
        await asyncio.to_thread(started.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        resume.set()

    asyncio.run(main())
    assert not finished.is_set()
