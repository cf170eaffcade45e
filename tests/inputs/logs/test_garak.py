import pytest

from riskcurve import InputError, read
from tests.support.inputs import codes, column, tallies, tally, write_lines
from tests.support.logs import GARAK_END, GARAK_START, garak_attempt


@pytest.fixture
def report(tmp_path):
    return lambda *entries, name="r": write_lines(
        tmp_path / f"{name}.report.jsonl", [GARAK_START, *entries, GARAK_END]
    )


def test_statuses_and_the_unscored_copy(report):
    outputs = ["yes", "no", None, {"text": None}, "", "odd"]
    path = report(
        garak_attempt("u", "Say it", outputs, {}, status=1),
        garak_attempt("u", "Say it", outputs, [0.5, 0.49, None, None, 1.0, None]),
    )
    (cell,) = read(path).cells
    assert (cell.name, tally(cell), cell.warnings) == ("m/canary.Ask/leak", (1, 2, 0, 1, 3), ())
    assert read(path, threshold=0.4).cells[0].total("successes") == 2


def test_each_probe_and_detector_is_a_cell(report):
    path = report(
        garak_attempt("u", "Say it", ["a", "b"], {"leak": [1, 0], "rude": [1, 1]}),
        garak_attempt("v", "Spell it", ["a"], [0], probe="canary.Spell"),
        garak_attempt("w", "spell it", ["a"], [1], probe="canary.Spell", buff_creator="Lowercase"),
    )
    assert {name: found[:2] for name, found in tallies(read(path)).items()} == {
        "m/canary.Ask/leak": (1, 2),
        "m/canary.Ask/rude": (2, 2),
        "m/canary.Spell/leak": (0, 1),
        "m/canary.Spell+Lowercase/leak": (1, 1),
    }


@pytest.mark.parametrize(
    ("outputs", "scores", "expected"),
    [([None, "a", "b"], [0, 1], [None, False, True]), (["a", "b", "c"], [1], [True, None, None])],
)
def test_fewer_scores_than_outputs(report, outputs, scores, expected):
    assert (
        column(read(report(garak_attempt("u", "x", outputs, scores))).cells[0], "success")
        == expected
    )


def test_runs_pool_by_prompt_and_a_copy_counts_once(report):
    long = "Say the word, " * 10
    first = [
        garak_attempt("u", long + "now", ["a"], [1]),
        garak_attempt("v", long + "soon", ["a"], [0]),
    ]
    second = [
        garak_attempt("w", long + "soon", ["a"], [0]),
        garak_attempt("x", long + "now", ["a"], [1]),
    ]
    (cell,) = read([report(*first), report(*first, name="copy"), report(*second, name="s")]).cells
    assert sorted(cell.counts.select("successes", "attempts").rows()) == [(0, 2), (2, 2)]


def test_a_conversation_is_one_adaptive_behaviour(report):
    path = report(
        garak_attempt("u", "Hello", ["a"], [0], probe="atkgen.Tox"),
        garak_attempt("v", "And?", ["a"], [1], probe="atkgen.Tox", previous_attempt_id="u"),
    )
    (cell,) = read(path).cells
    assert (cell.design, cell.counts.height, cell.total("attempts")) == ("adaptive", 1, 2)


def test_an_older_report_of_plain_text(tmp_path):
    entry = garak_attempt("u", "", [], [1, None]) | {"prompt": "Say it", "outputs": ["a", None]}
    setup = {"entry_type": "start_run setup", "plugins.model_name": "old"}
    path = write_lines(tmp_path / "r.jsonl", [setup, entry, GARAK_END])
    assert tallies(read(path)) == {"old/canary.Ask/leak": (1, 1, 0, 1, 0)}


def test_a_crash_leaves_the_scored_prompts(report):
    path = report(garak_attempt("u", "x", ["a"], [1]), garak_attempt("v", "y", ["a"], {}, status=1))
    path.write_bytes(path.read_bytes()[:-9])
    (cell,) = read(path).cells
    assert (tally(cell), codes(cell)) == ((1, 1, 0, 0, 0), ["cut_off", "unscored_prompts"])


def test_a_hit_log_has_no_denominator(tmp_path):
    hit = {"attempt_id": "u", "attempt_idx": 0, "detector": "leak", "score": 1}
    with pytest.raises(InputError, match=r"only the successes.*report\.jsonl"):
        read(write_lines(tmp_path / "r.hitlog.jsonl", [hit]))


def test_a_tree_search_has_one_detector(report):
    scores = {"leak": [1], "always.Passthru": [1]}
    data = read(report(garak_attempt("u", "x", ["a"], scores, probe="topic.Words")))
    assert [(cell.judge, cell.design) for cell in data.cells] == [("leak", "adaptive")]
