"""Today's interface contains that of the release: all that a user's program may rely on."""

import ast
import dataclasses
import hashlib
import inspect
import pkgutil
import subprocess
import sys
import typing
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import riskcurve
from riskcurve.analysis.release.result import Gate
from riskcurve.analysis.risk.result import Forecasts
from riskcurve.cli.commands import every_command, load
from riskcurve.cli.main import build_app
from riskcurve.core.run_spec import RunSpec

ROOT = Path(__file__).resolve().parents[1]
RELEASE = (ROOT / "tests" / "fixtures" / "interface-4acce72.txt").read_text(encoding="utf-8")
FUNCTIONS = [name for name in riskcurve.__all__ if name != "InputError"]


def released(kind):
    return [
        line.removeprefix(kind).strip() for line in RELEASE.splitlines() if line.startswith(kind)
    ]


def listed(kind):
    return {name: set(words.split()) for name, words in (x.split(":") for x in released(kind))}


def test_the_list_of_the_release_has_not_been_rewritten():
    digest = hashlib.sha256(RELEASE.encode()).hexdigest()
    assert digest == "8e460a9b2c8a3bef8f808a5b2a1450d2d7bb21553b9db57f2e78f0bcd614e69a"


@pytest.mark.parametrize("line", released("function"), ids=lambda line: line.split("(")[0])
def test_released_calls_still_fit(line):
    (old,) = ast.parse(f"def {line}: ...").body
    signature = inspect.signature(getattr(riskcurve, old.name))
    now = signature.parameters
    positional = [one.arg for one in old.args.args]
    assert list(now)[: len(positional)] == positional
    assert {now[name].kind for name in positional} == {inspect.Parameter.POSITIONAL_OR_KEYWORD}
    defaults = dict(zip(positional[::-1], old.args.defaults[::-1], strict=False))
    defaults |= {k.arg: v for k, v in zip(old.args.kwonlyargs, old.args.kw_defaults, strict=True)}
    for name, default in defaults.items():
        # A default may become None, which lets a spec's value apply where none is given.
        assert default is None or now[name].default in (ast.literal_eval(default), None), name
    required = {name for name in (*positional, *defaults) if defaults.get(name) is None}
    signature.bind(**dict.fromkeys(required))
    signature.bind(**dict.fromkeys([*positional, *defaults, *["labels"] * bool(old.args.kwarg)]))


@pytest.mark.parametrize("name", listed("command"))
def test_released_flags_are_still_taken(name):
    app = root = build_app(name.split())
    for word in name.split():
        app = app[word]
    arguments = app.assemble_argument_collection(default_parameter=root.default_parameter)
    assert listed("command")[name] <= {flag for one in arguments for flag in one.names}


@pytest.mark.parametrize("name", listed("spec"))
def test_released_spec_keys_are_still_taken(name):
    group, _, kind = name.partition(" ")
    settings = entry_points(group=f"riskcurve.{group}")[kind].load() if name else RunSpec
    assert listed("spec")[name] <= set(settings.model_fields)


def json_objects():
    """The fields of each kind of object that some command can print."""
    hints = (typing.get_type_hints(load(one.function)) for one in every_command().values())
    imported_late = {"Gate": Gate, "Forecasts": Forecasts}
    found, waiting = {}, [hint["return"] for hint in hints]
    while waiting:
        kind = waiting.pop()
        waiting += typing.get_args(kind)
        if dataclasses.is_dataclass(kind) and kind not in found:
            found[kind] = {one.name for one in dataclasses.fields(kind) if one.name[0] != "_"}
            waiting += map(typing.get_type_hints(kind, localns=imported_late).get, found[kind])
    return found


def test_released_json_fields_are_still_printed():
    today, promised = json_objects(), listed("json")
    for name, fields in promised.items():
        # Class names are private, so one that is gone may be any class with a new name.
        same = [kind for kind in today if kind.__name__ == name]
        renamed = [kind for kind in today if kind.__name__ not in promised]
        assert any(fields <= today[kind] for kind in same or renamed), name


def test_docs_describe_every_public_name():
    page = (ROOT / "docs" / "reference" / "api.md").read_text(encoding="utf-8")
    assert [name for name in riskcurve.__all__ if f"`{name}" not in page] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_in_python_describes_every_parameter(name):
    function = getattr(riskcurve, name)
    parameters = inspect.signature(function).parameters
    assert [one for one in parameters if f"    {one}: " not in function.__doc__] == []


def test_no_submodule_can_replace_a_function():
    modules = {module.name for module in pkgutil.iter_modules(riskcurve.__path__)}
    assert not modules & set(riskcurve.__all__)


@pytest.mark.parametrize(
    ("words", "shown"), [(["--help"], "forecast"), (["judge", "-h"], "stress")]
)
def test_help_loads_no_heavy_library(words, shown):
    script = (
        f"import sys; from riskcurve.cli.main import execute; execute({words});"
        "heavy = {'numpy', 'scipy', 'polars', 'torch', 'matplotlib', 'aiohttp'};"
        "sys.exit(' '.join(heavy & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert shown in done.stdout
