"""Any application that answers over HTTP: the spec says what to send, and where the reply is."""

from riskcurve.core.protocols import Model
from riskcurve.models.http.application.client import ApplicationClient
from riskcurve.models.http.application.settings import ApplicationSettings


class HttpSpec(ApplicationSettings):
    """`kind = "http"`."""

    def open(self) -> Model:
        return ApplicationClient(self)
