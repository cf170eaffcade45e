"""Any server that speaks OpenAI's completions API: vLLM, llama-server, Ollama, hosted models."""

from riskcurve.core.protocols import Model
from riskcurve.models.http.openai.agent import Agent
from riskcurve.models.http.openai.chat import ChatClient
from riskcurve.models.http.openai.settings import ChatSettings


class OpenAISpec(ChatSettings):
    """`kind = "openai"`."""

    def open(self) -> Model:
        return Agent(self) if self.tools else ChatClient(self)
