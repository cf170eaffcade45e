import json

import pytest

from riskcurve.core.secrets import sealed, secrets_in


@pytest.mark.parametrize(
    "body",
    [
        *({name: "hunter2"} for name in ("apiKey", "API-KEY", "accessToken", "password", "auth")),
        {"a": [{"b": {"client_secret": "hunter2"}}]},
        {"credentials": {"for": ["hunter2"]}},
        {"aws_access_key_id": "hunter2"},
        {"headers": [{"name": "X-Api-Key", "value": "hunter2"}]},
        {"note": "Bearer hunter2hunter2"},
        {"note": "sk-hunter2hunter2"},
        {"source": "postgres://me:hunter2@db/x"},
    ],
)
def test_a_key_is_hashed_at_any_depth_and_in_any_spelling(body):
    assert "hunter2" not in json.dumps(sealed(body))
    assert sealed(sealed(body)) == sealed(body)
    assert "hunter2" in secrets_in(body)[0]


def test_ordinary_settings_stay_as_they_are():
    body = {"top_k": 0, "min_tokens": 3, "stop_token_ids": [2], "user": "me", "bypass": True}
    assert sealed(body) == body
