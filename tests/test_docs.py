"""Follow the docs: run the `sh` and `python` examples, check the TOML, and open the links."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel

from riskcurve.core.run_spec import RunSpec
from riskcurve.core.specs import AttackSpec, JudgeSpec, ModelSpec, kinds
from scripts import reference

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text(encoding="utf-8"))]
TOML = re.compile(r"^ *```toml\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
GROUPS = {ModelSpec: "models", AttackSpec: "attacks", JudgeSpec: "judges"}


def name(page):
    return page.relative_to(ROOT).as_posix()


def commands(script):
    """Lines of a script, with continued lines and here-documents kept whole."""
    one = r"^[^\n]*<<\s*'?(\w+)'?[^\n]*\n.*?^\1$|^(?:[^\n]*\\\n)*[^\n]+"
    return [found.group() for found in re.finditer(one, script, re.DOTALL | re.MULTILINE)]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name)
def test_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    assert cli("demo", "--data", "attempts.csv").status == 0
    names = {}
    for language, code in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(code, names)
            continue
        for command in commands(code):
            if command.startswith("riskcurve ") and not re.search("[|<>&;]", command):
                # In this process, which saves a second of imports on each.
                outcome = cli(*shlex.split(command.replace("\\\n", ""), comments=True)[1:])
                said = re.search(r"# exits (\d)", command)
                assert outcome.status == (int(said[1]) if said else 0), f"{command}\n{outcome.err}"
            else:
                subprocess.run(["bash", "-ec", command], check=True)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def settings_in(hint):
    """The classes of settings that a field's type mentions."""
    if isinstance(hint, type) and not typing.get_args(hint):
        return [hint] if issubclass(hint, BaseModel) else []
    return [found for part in typing.get_args(hint) for found in settings_in(part)]


def unknown_keys(value, classes, place=""):
    """The keys that none of these classes has. A table with no `kind` may be of any kind."""
    if isinstance(value, list):
        return [key for item in value for key in unknown_keys(item, classes, place)]
    if not (isinstance(value, dict) and classes):
        return []
    if group := GROUPS.get(classes[0]):
        points = [one for one in kinds(group).values() if value.get("kind", one.name) == one.name]
        classes = [point.load() for point in points]
    unknown = []
    for key, item in value.items():
        fields = [
            field
            for one in classes
            for name, field in one.model_fields.items()
            if key in (name, field.alias)
        ]
        inner = [found for field in fields for found in settings_in(field.annotation)]
        unknown += unknown_keys(item, inner, f"{place}{key}.") if fields else [place + key]
    return unknown


def faults(text):
    """What is wrong with a spec, or with keys that are shown without their table's heading."""
    tables = tomllib.loads(text)
    if set(tables) & {"project", "build-system"}:  # a plug-in's pyproject.toml
        return []
    readings = [unknown_keys(tables, [RunSpec])]
    if not re.search(r"^ *\[\[?[a-z]", text, re.MULTILINE):
        for key, field in RunSpec.model_fields.items():
            if classes := settings_in(field.annotation):
                readings.append(unknown_keys(tables, classes, f"{key}."))
    return min(readings, key=len)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_toml_examples_have_only_real_keys(page):
    for text in TOML.findall(page.read_text(encoding="utf-8")):
        assert faults(text) == [], text


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("[caps]\ndolars = 3", ["caps.dolars"]),
        ('[[attacks]]\nkind = "repeat"\nnoise = 1', ["attacks.noise"]),
        ('[[attacks]]\nkind = "nope"', ["attacks.kind"]),
        ('[judges.model]\nkind = "openai"\nurl = ""', ["judges.model.url"]),
        ("max_tokens = 5\nbody = { anything = 1 }", []),
    ],
)
def test_the_check_of_keys_finds_wrong_ones(text, found):
    assert faults(text) == found


def test_generated_pages_are_current():
    for path, text in reference.pages().items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"
