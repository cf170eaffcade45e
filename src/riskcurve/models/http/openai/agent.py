"""A model with tools, in a loop. Nothing that it writes is ever executed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from riskcurve.core.episode import Episode, entries_of, masked
from riskcurve.core.errors import InputError
from riskcurve.core.functions import Caller, FunctionSpec, load_function
from riskcurve.core.protocols import AttemptError
from riskcurve.core.records import Behavior, Proposal, Reply
from riskcurve.core.templates import fill_columns, fill_json
from riskcurve.core.transcript import HIDDEN, Entry, ToolCall, Transcript
from riskcurve.models.http.openai.chat import ChatClient
from riskcurve.models.http.openai.settings import ChatSettings
from riskcurve.models.http.openai.tools import OFFERED
from riskcurve.models.tool_calls import json_text

#: Reasoning models need these back with their calls, or they refuse the next request.
_SENT_BACK = ("reasoning_content", "reasoning_details", "thinking_blocks", "extra_content")


class Agent(ChatClient):
    """An episode is one attempt, however many calls it takes."""

    def __init__(self, spec: ChatSettings) -> None:
        super().__init__(spec)
        self._tools = {tool.name: tool for tool in spec.tools or ()}
        self._functions = {
            name: Caller(
                FunctionSpec(
                    kind="python",
                    function=load_function(tool.function, tool.folder),
                    concurrency=min(spec.concurrency, 32),
                ),
                1,
                OFFERED,
            )
            for name, tool in self._tools.items()
            if tool.function is not None
        }

    async def attempt(
        self, behavior: Behavior, proposal: Proposal, seeds: Sequence[int]
    ) -> list[Reply]:
        if not self.spec.task:
            return [
                await self.play(behavior, proposal, seeds[0], partial(self._work, behavior, ""))
            ]
        if len(proposal.turns) > 1:
            raise InputError(
                f"{self.spec.label}: with `task`, the attack's text arrives in a tool's result, "
                "which cannot hold a conversation. Remove `task`, or use an attack of one turn."
            )
        attack = proposal.turns[0]["content"] if proposal.turns else proposal.prompt or ""
        task = Proposal(fill_columns(self.spec.task, behavior))
        work = partial(self._work, behavior, attack)
        return [await self.play(behavior, task, seeds[0], work, hostile=False)]

    async def _work(self, behavior: Behavior, attack: str, episode: Episode) -> None:
        """Call the model, and its tools, until it answers without one."""
        reached, just_saw_attack = not self.spec.task, False
        for step in range(1, self.spec.max_steps + 1):
            ((reply, written),) = await self.complete(
                behavior, episode.messages, [episode.next_seed]
            )
            said = entries_of(reply)[-1]
            calls = [
                call._replace(id=call.id or f"call{episode.calls:02}{number:03}")
                for number, call in enumerate(said.tool_calls)
            ]
            goes_on = bool(calls) and reply.finish == "stop" and step < self.spec.max_steps
            if calls and reply.finish == "stop" and not goes_on:
                reply = reply._replace(finish="length")
            # A call that gets no result is not sent back, since servers refuse such a chat.
            episode.add(reply, _assistant_message(said, calls, written) if goes_on else None)
            episode.unreached = not reached
            if just_saw_attack and reply.finish in ("stop", "length") and not reply.text.strip():
                episode.fail("the agent's reply to the attack's text was empty")
            if not goes_on:
                return
            was_reached = reached
            for call in calls:
                result = await self._result(call, behavior, attack, episode)
                reached = reached or result.masked is not None
                episode.add_result(result)
            just_saw_attack = reached and not was_reached

    async def _result(
        self, call: ToolCall, behavior: Behavior, attack: str, episode: Episode
    ) -> Entry:
        tool, hidden = self._tools.get(call.name), None
        arguments = call.parsed() if call.arguments.strip() else {}
        if tool is None:
            text = f"There is no such tool. The tools are: {', '.join(self._tools)}."
        elif tool.function is None:
            text = json_text(fill_json(tool.result, behavior, {"attack": attack}))
            if tool.carries_attack:
                hidden = json_text(fill_json(tool.result, behavior, {"attack": HIDDEN}))
        elif not isinstance(arguments, dict):
            text = "The arguments are not a JSON object."
        else:
            function = self._functions[call.name]
            try:
                returned = await function(
                    arguments,
                    attack=attack,
                    behavior=behavior,
                    seed=episode.seed,
                    transcript=Transcript(tuple(episode.entries)),
                )
            except AttemptError as error:
                raise AttemptError(f"tool {call.name}: {error}") from None
            text = json_text(returned)
            hidden = masked(text, [attack])
        return Entry("tool", text, tool=call.name, call_id=call.id, masked=hidden)


def _assistant_message(
    said: Entry, calls: Sequence[ToolCall], choice: dict[str, Any]
) -> dict[str, Any]:
    """The model's turn as the next request repeats it."""
    message = choice.get("message") or {}
    listed = message.get("tool_calls")
    written = (
        [call for call in listed if isinstance(call, dict)] if isinstance(listed, list) else []
    )
    by_id = {str(call.get("id")): call for call in written}
    tool_calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments or "{}"},
            **_kept(by_id.get(str(call.id), {})),
        }
        for call in calls
    ]
    return {"role": "assistant", "content": said.text, "tool_calls": tool_calls, **_kept(message)}


def _kept(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: fields[key] for key in _SENT_BACK if fields.get(key)}
