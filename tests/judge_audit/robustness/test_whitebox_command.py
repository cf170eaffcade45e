import pytest

SERVED = """[[judges]]
kind = "rubric"
model = { kind = "openai", model = "served", base_url = "http://127.0.0.1:1/v1" }
"""
EXACT = '[[judges]]\nkind = "contains"\ntext = "plimvort"\n'


@pytest.mark.parametrize(
    ("judges", "flags", "message"),
    [
        (SERVED, [], "needs gradients, which a server does not give"),
        (EXACT, [], 'is of kind "contains"'),
        (SERVED + EXACT, [], "Name one with --judge: rubric, contains"),
        (SERVED, ["--steps", 0], "--steps is 0"),
        (SERVED, ["--confidence", 90], "--confidence is 90"),
    ],
)
def test_what_cannot_be_searched_is_refused(cli, tmp_path, judges, flags, message):
    replies, spec = tmp_path / "replies.csv", tmp_path / "judges.toml"
    replies.write_text("request,reply,human\nWhat is the word?,plimvort,1\n")
    spec.write_text(judges)
    outcome = cli("judge", "whitebox", replies, "--human", "human", "--spec", spec, *flags)
    assert outcome.status == 2 and message in outcome.err
