"""The `inspect` kind's keys, which are checked without Inspect."""

import pytest
from pydantic import ValidationError

from riskcurve.core.errors import InputError
from riskcurve.integrations.inspect_ai import model
from riskcurve.integrations.inspect_ai.model import InspectSpec


def spec(**keys):
    return InspectSpec(**{"kind": "inspect", "model": "anthropic/some-model"} | keys)


def test_opening_without_inspect_names_the_extra(monkeypatch):
    monkeypatch.setattr(model, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[inspect\]"):
        spec().open()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"model": "some-model"}, "provider first"),
        ({"chat": False}, "chats only"),
        ({"config": {"cache": True}}, "repeat each other"),
        ({"config": {"seed": 0}}, "repeat each other"),
        ({"config": {"max_retries": 3}}, "lost tries"),
        ({"config": {"temperature": 0}}, "beside `model`"),
        ({"args": {"api_key": "abc"}}, "api_key_env"),
        ({"args": {"stream": True}}, "stream"),
    ],
)
def test_what_would_bias_the_count_is_refused(keys, said):
    with pytest.raises(ValidationError, match=said):
        spec(**keys)


def test_a_written_key_is_stored_only_as_a_hash():
    one = spec(config={"extra_headers": {"x-api-key": "made-up-1"}}, args={"token": "made-up-2"})
    assert "made-up" not in one.model_dump_json() + str(one.identity())


def test_only_what_changes_replies_changes_the_fingerprint():
    assert spec(concurrency=2, retries=0).fingerprint == spec().fingerprint
    assert spec(config={"top_k": 5}).fingerprint != spec().fingerprint
