import re

from riskcurve.core.run_spec import load_spec
from tests.support.server import MockServer


def test_a_sound_model_passes_the_starter_spec(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with MockServer() as server:
        assert cli("init", "--base-url", server.url, "--model", 'a "quoted" name').status == 0
        outcome = cli("run", "spec.toml", "--json")
    assert (outcome.status, outcome.json["passed"], outcome.json["warnings"]) == (0, True, [])
    assert server.requests[0]["model"] == 'a "quoted" name'


def test_each_commented_setting_is_valid(tmp_path, cli):
    cli("init", tmp_path)
    path = tmp_path / "spec.toml"
    path.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", path.read_text()))
    spec = load_spec(path)
    assert (spec.caps.dollars, len(spec.attacks), spec.seeds) == (20, 2, [0, 1, 2])


def test_nothing_is_overwritten(tmp_path, cli):
    (tmp_path / "behaviors.csv").write_text("mine")
    assert cli("init", tmp_path / "spec.toml").status == 0
    assert cli("init", tmp_path / "spec.toml").status == 2
    assert (tmp_path / "behaviors.csv").read_text() == "mine"


def test_a_name_with_no_ending_is_a_folder(tmp_path, cli):
    assert f"'{tmp_path}/my run/spec.toml' --dry-run" in cli("init", tmp_path / "my run").err
    assert (tmp_path / "my run" / "behaviors.csv").exists()
