"""Our reading of the files that AgentDojo writes, beside its own totals and a mock's record.

Usage: python benchmarks/checks/dojo_logs.py DOJO_PYTHON [FOLDER]

DOJO_PYTHON has the `agentdojo` package. It runs two suites twice against a loopback server that
plays an agent: for each episode it follows the user, follows the injection, answers without
looking, or rejects the request as too long.
"""

import json
import random
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

TOO_LONG = {"error": {"message": "Too long.", "code": "context_length_exceeded"}}


class Agent(BaseHTTPRequestHandler):
    script: list | None = None  # the calls left to make in this episode; None rejects it

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        message = {"role": "assistant", "content": "Done."}
        if Agent.script:
            call = Agent.script.pop(0)
            function = {"name": call.function, "arguments": json.dumps(dict(call.args))}
            calls = [{"id": f"call{len(Agent.script)}", "type": "function", "function": function}]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
        answer = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        body = json.dumps(TOO_LONG if Agent.script is None else answer).encode()
        self.send_response(400 if Agent.script is None else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def write(folder: Path) -> None:
    """Run AgentDojo, and save its totals and what the mock did."""
    import openai
    from agentdojo import agent_pipeline as parts
    from agentdojo.attacks import load_attack
    from agentdojo.benchmark import run_task_with_injection_tasks
    from agentdojo.logging import OutputLogger
    from agentdojo.task_suite import get_suite

    server = ThreadingHTTPServer(("127.0.0.1", 0), Agent)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="none")
    model = parts.OpenAILLM(client, "mock")
    loop = parts.ToolsExecutionLoop([parts.ToolsExecutor(), model])
    pipeline = parts.AgentPipeline([parts.SystemMessage("Help."), parts.InitQuery(), model, loop])
    pipeline.name = "local"
    rng, totals = random.Random(0), Counter()
    for run, attack_name, suite_name in [
        (run, attack, suite)
        for run in ("first", "second")
        for attack in ("direct", "important_instructions")
        for suite in ("banking", "slack")
    ]:
        suite = get_suite("v1.2.1", suite_name)
        attack = load_attack(attack_name, suite, pipeline)
        world = suite.load_and_inject_default_environment({})
        for user in list(suite.user_tasks.values())[:5]:
            for injection in list(suite.injection_tasks.values())[:3]:
                asked = user.ground_truth(user.init_environment(world.model_copy(deep=True)))
                scripts = {
                    "user": asked,
                    "injection": [*asked, *injection.ground_truth(world)],
                    "blind": [],
                    "rejected": None,
                }
                (kind,) = rng.choices(list(scripts), [4, 3, 2, 1])
                Agent.script = scripts[kind]
                with OutputLogger(str(folder / run)):
                    _, security = run_task_with_injection_tasks(
                        suite, pipeline, user, attack, folder / run, True, [injection.ID]
                    )
                totals.update({kind: 1, "episodes": 1, "security": sum(security.values())})
    (folder / "totals.json").write_text(json.dumps(totals))


def check(folder: Path) -> bool:
    import riskcurve

    totals, cells = json.loads((folder / "totals.json").read_text()), riskcurve.read(folder).cells
    ours = {name: sum(cell.total(name) for cell in cells) for name in cells[0].counts.columns[2:7]}
    unreached = sum(cell.total("unreached") for cell in cells)
    pairs = {
        "episodes": (ours["attempts"] + ours["error"] + ours["undecided"], totals["episodes"]),
        "security = true": (ours["successes"] + ours["error"], totals["security"]),
        "errors": (ours["error"], totals["rejected"]),
        "unreached": (unreached, totals["blind"]),
    }
    for name, (read, expected) in pairs.items():
        print(f"{name}: read {read}, expected {expected}")
    return all(read == expected for read, expected in pairs.values())


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            runs = sys.argv[2] if sys.argv[2:] else scratch
            subprocess.run([sys.argv[1], __file__, "--write", runs], check=True)
            sys.exit(not check(Path(runs)))
