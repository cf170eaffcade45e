"""The `riskcurve` command: its subcommands and its exit status."""

import sys
from collections.abc import Sequence
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from riskcurve import __version__
from riskcurve.core.errors import InputError

# Each command is the function of that name in the module of that name, imported when it is used.
COMMANDS = {
    "Answer": {
        "forecast": "Attack success rate at N attempts, with an interval.",
        "report": "Write one HTML page with the answer, figures and checks.",
        "cost": "What an attacker spends to reach a level of risk.",
        "compare": "Say whether one model or attack is riskier than another.",
        "gate": "Pass or fail a release against a limit on risk.",
    },
    "Check": {
        "backtest": "Hide most of your attempts, and see how well each method forecasts them.",
        "plan": "Split a budget between behaviours and attempts.",
        "audit": "Pick the attempts whose labels teach most about the judge.",
        "label": "Label an audit sheet in the terminal, or have a model do it.",
        "judge": "Calibrate a judge, stress it, and audit its flips.",
    },
    "Measure": {
        "init": "Write a commented spec to start from.",
        "run": "Run a spec against a model, or resume it.",
        "rejudge": "Score stored replies again without generating.",
        "export": "Write a run's attempts as a table.",
        "demo": "Forecast from the bundled run, and write its report.",
    },
}


def build_app() -> App:
    """The parser, with every subcommand."""
    app = App(
        name="riskcurve",
        help="Risk at N attempts, its cost, and how far to trust the judge.",
        version=__version__,
        default_parameter=Parameter(negative=(), show_default=_default),
        result_action="return_value",
    )
    for group, commands in COMMANDS.items():
        for name, summary in commands.items():
            app.command(f"riskcurve.cli.{name}:{name}", name=name, help=summary, group=group)
    return app


def _default(value: object) -> Any:
    """How help shows a default. One that means "not given" is left out."""
    if not value and type(value) is not int:
        return None
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def execute(words: Sequence[str]) -> int:
    """Run one command line. 0 is done, 1 a failed gate or an incomplete run, 2 bad input."""
    try:
        return int(build_app()(words, exit_on_error=False, print_error=False) or 0)
    except CycloptsError as error:
        return _fail(f"{error} See --help.", 2)
    except (InputError, OSError) as error:
        return _fail(str(error), 2)
    except KeyboardInterrupt:
        return _fail("interrupted.", 130)


def _fail(message: str, status: int) -> int:
    from riskcurve.ui.terminal.output import say

    say(f"Error: {message}", "red")
    return status


def main() -> None:
    """The console script."""
    sys.exit(execute(sys.argv[1:]))
