"""Other tools' logs. A format is one module that defines `FORMAT`, and its line below."""

from riskcurve.inputs.logs import (
    garak,
    harmbench,
    inspect_ai,
    jailbreakbench,
    promptfoo,
    pyrit,
    rup,
)
from riskcurve.inputs.logs.records import LogFormat

#: By the name that `--format` takes, in the order in which they are tried.
FORMATS: dict[str, LogFormat] = {
    "garak": garak.FORMAT,
    "inspect": inspect_ai.FORMAT,
    "promptfoo": promptfoo.FORMAT,
    "pyrit": pyrit.FORMAT,
    "jailbreakbench": jailbreakbench.FORMAT,
    "rup": rup.FORMAT,
    "harmbench": harmbench.FORMAT,
}
