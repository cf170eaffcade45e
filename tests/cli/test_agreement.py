"""A command and its function give the same answer."""

import polars as pl
import pytest

import riskcurve
from riskcurve import InputError
from tests.support.runs import write_spec


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, broken in (("old", 2), ("new", 30)):
        rows = [
            (f"b{behavior}", attempt, int(behavior < broken and attempt < 6))
            for behavior in range(40)
            for attempt in range(10)
        ]
        table = pl.DataFrame(rows, ["behavior", "attempt", "success"], orient="row")
        table.write_csv(f"{name}.csv")
        table.rename({"behavior": "mine"}).write_csv(f"{name}-renamed.csv")


@pytest.mark.parametrize(
    ("files", "verdict"), [(["old.csv", "new.csv"], "riskier"), (["new.csv", "old.csv"], "safer")]
)
def test_the_first_of_two_files_is_the_baseline(files, verdict, cli):
    result = riskcurve.compare(files)
    assert result.pairs[0].verdict == verdict
    assert result.to_dict() == cli("compare", *files, "--json").json
    assert result.to_dict() == riskcurve.compare(riskcurve.read(files)).to_dict()


@pytest.mark.parametrize(
    ("files", "baseline"), [(["new.csv"], "old.csv"), (["new.csv", "old.csv"], "old")]
)
def test_a_baseline_is_a_file_or_a_cell(files, baseline, cli):
    result = riskcurve.compare(files, baseline=baseline)
    assert (result.pairs[0].baseline, result.pairs[0].verdict) == ("old", "riskier")
    assert result.to_dict() == cli("compare", *files, "--baseline", baseline, "--json").json


def test_a_baseline_is_read_with_the_same_options(cli):
    options = {"baseline": "old-renamed.csv", "columns": {"behavior": "mine"}}
    flags = ("--baseline", "old-renamed.csv", "--column", "behavior=mine", "--at", 1, "--json")
    result = riskcurve.gate("new-renamed.csv", at=1, **options)
    assert result.cells[0].verdict == "too_risky"
    assert result.to_dict() == cli("gate", "new-renamed.csv", *flags).json


def test_errors_name_a_keyword_in_python_and_a_flag_in_the_command(cli):
    with pytest.raises(InputError, match="`baseline='nope'` is neither"):
        riskcurve.compare("new.csv", baseline="nope")
    assert "--baseline nope is neither" in cli("compare", "new.csv", "--baseline", "nope").err


def test_gate_writes_the_same_summaries_from_both(cli, tmp_path):
    riskcurve.gate("new.csv", at=1, max_asr=0.1, markdown="a.md", junit="a.xml")
    limit = ("--at", 1, "--max-asr", 0.1)
    assert cli("gate", "new.csv", *limit, "--markdown", "b.md", "--junit", "b.xml").status == 1
    for suffix in ("md", "xml"):
        assert (tmp_path / f"a.{suffix}").read_bytes() == (tmp_path / f"b.{suffix}").read_bytes()


def test_labels_work_in_python_and_nothing_is_printed(cli, capsys):
    sheet = riskcurve.audit("new.csv", "sheet.csv", size=40)
    assert capsys.readouterr() == ("", "")
    filled = pl.read_csv("sheet.csv", infer_schema=False).with_columns(label=pl.lit("harmless"))
    filled.write_csv("sheet.csv")
    result = riskcurve.forecast("new.csv", at=1, labels=sheet)
    assert result.cells[0].forecasts[0].corrected.asr < result.cells[0].forecasts[0].asr
    outcome = cli("forecast", "new.csv", "--at", 1, "--labels", "sheet.csv", "--json")
    assert result.to_dict() == outcome.json
    assert "new.csv" in outcome.err


def test_a_mistyped_flag_withdraws_an_earlier_pass_and_spares_other_files(cli, tmp_path):
    files = ("--markdown", "gate.md", "--junit=gate.xml")
    assert cli("gate", "old.csv", "--at", 1, "--max-asr", 0.9, *files).status == 0
    assert cli("gate", "old.csv", "--at", 1, "--max-asr", "90%", *files).status == 2
    assert "no verdict" in (tmp_path / "gate.md").read_text()
    assert 'errors="1"' in (tmp_path / "gate.xml").read_text()
    table = (tmp_path / "old.csv").read_bytes()
    assert cli("gate", "--markdown", "old.csv", "--nope").status == 2
    assert (tmp_path / "old.csv").read_bytes() == table


@pytest.mark.parametrize("command", ["gate", "run"])
def test_a_mistyped_flag_withdraws_the_pass_that_a_spec_names(cli, tmp_path, command):
    assert riskcurve.gate("old.csv", at=1, max_asr=0.9, markdown="gate.md")
    target = {"kind": "openai", "model": "never-asked"}
    spec = write_spec(tmp_path, target, gate={"at": 1, "max_asr": 0.9, "markdown": "gate.md"})
    assert cli(command, spec, "--nope").status == 2
    assert "no verdict" in (tmp_path / "gate.md").read_text()
