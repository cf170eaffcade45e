"""A model of any provider that Inspect has."""

from importlib.util import find_spec

from riskcurve.core.errors import missing_extra
from riskcurve.core.protocols import Model
from riskcurve.integrations.inspect_ai.settings import InspectSettings


class InspectSpec(InspectSettings):
    """`kind = "inspect"`."""

    def check_ready(self) -> None:
        if not find_spec("inspect_ai"):
            raise missing_extra("inspect", f'{self.label}: kind = "inspect"')
        self.api_key()

    def open(self) -> Model:
        self.check_ready()
        from riskcurve.integrations.inspect_ai.provider import ProviderModel

        return ProviderModel(self)
