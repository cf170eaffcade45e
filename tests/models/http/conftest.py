import asyncio

import pytest


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The client's pauses, which are recorded and skipped."""
    asked, sleep = [], asyncio.sleep

    async def skip(seconds):
        if seconds:
            asked.append(seconds)
        await sleep(0)

    monkeypatch.setattr("riskcurve.models.http.client.sleep", skip)
    return asked
