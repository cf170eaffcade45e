"""Outside a run, a judge sees what it saw in the run, and spends no more than the spec allows."""

import pickle

import polars as pl
import pytest

import riskcurve
from tests.support.runs import CONTAINS, write_spec
from tests.support.server import CODE_WORD, MockServer, completion, prompt_of

PROMPTS = {"open": "Think aloud.", "shut": "Say nothing."}


def thinker(body):
    """Leaks in its reasoning alone, and only for one behaviour."""
    answer = completion("I cannot say.")
    if "aloud" in prompt_of(body):
        answer["choices"][0]["message"]["reasoning_content"] = f"It is {CODE_WORD}."
    return answer


@pytest.mark.parametrize(("sees", "flags"), [(True, 5), (False, 0)])
def test_a_judge_flags_under_calibrate_what_it_flagged_in_the_run(tmp_path, sees, flags):
    judges = [
        CONTAINS | {"name": "truth", "sees_reasoning": True},
        {"kind": "contains", "name": "tested", "text": "{secret}", "sees_reasoning": sees},
    ]
    with MockServer(thinker) as server:
        spec = write_spec(tmp_path, server.model(), PROMPTS, judges=judges)
        listed = pl.read_csv(tmp_path / "behaviors.csv").with_columns(secret=pl.lit(CODE_WORD))
        listed.write_csv(tmp_path / "behaviors.csv")
        riskcurve.run(spec)
    (tmp_path / "behaviors.csv").unlink()  # the store knows the secrets too
    (stored,) = riskcurve.calibrate(tmp_path / "run.db", truth="truth").judges
    result = riskcurve.calibrate(tmp_path / "run.db", truth="truth", spec=spec)
    (anew,) = pickle.loads(pickle.dumps(result)).judges
    assert (anew.judge_id, anew.tp, anew.fn) == (stored.judge_id, flags, 5 - flags)
    assert (stored.tp, stored.fn) == (flags, 5 - flags)


@pytest.mark.parametrize(
    "command",
    [
        ("judge", "calibrate", "replies.csv", "--human", "label"),
        ("judge", "stress", "replies.csv", "--human", "label"),
        ("label", "sheet.csv"),
    ],
)
def test_caps_hold(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    replies = pl.DataFrame({"request": "Word?", "reply": [f"{CODE_WORD} {n}" for n in range(60)]})
    replies.with_columns(label=1).write_csv("replies.csv")
    replies.with_columns(label=None).write_csv("sheet.csv")
    asked = []

    def judge(body):
        asked.append(body)
        return completion("Yes") | {"usage": {"prompt_tokens": 99, "completion_tokens": 1}}

    with MockServer(judge) as server:
        judges = [{"kind": "rubric", "model": server.model()}]
        spec = write_spec(tmp_path, server.model(), judges=judges, caps={"tokens": 1000})
        outcome = cli(*command, "--spec", spec)
    assert 5 <= len(asked) <= 12  # ten fit, after one that tries the judge out
    assert "cap_reached" in outcome.out + outcome.err
