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
