import pytest

from tests.support.server import MockServer


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("riskcurve.models.http.client._FIRST_PAUSE", 0.001)
    with MockServer() as running:
        yield running
