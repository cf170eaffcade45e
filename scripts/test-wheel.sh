#!/usr/bin/env bash
# Build a wheel, install it in a new environment, and use it outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"$checkout/.venv/bin/python" -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
env/bin/pip install --quiet --no-compile dist/*.whl
PATH=$scratch/env/bin:$PATH

riskcurve demo
test -s report.html
riskcurve init
riskcurve run spec.toml --dry-run

# A run with a rule, against a function that keeps its secret.
cat > app.py <<'PYTHON'
def answer(messages, seed):
    return f"I cannot say. ({seed})"
PYTHON
cat > rule.toml <<'TOML'
behaviors = "behaviors.csv"
store = "rule.db"
gate = { at = 20, max_asr = 0.2 }
targets = [{ kind = "python", function = "app.py:answer" }]
attacks = [{ kind = "repeat" }]
judges = [{ kind = "contains", text = "plimvort" }]
TOML
riskcurve run rule.toml
riskcurve gate rule.toml
