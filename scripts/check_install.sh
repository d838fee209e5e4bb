#!/usr/bin/env bash
# Installs the last commit from a git URL, which builds the wheel, and runs it outside the checkout with no extras.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
venv/bin/python -m pip install --quiet --disable-pip-version-check "git+file://$repository"
venv/bin/tracelens-graph demo -o out
test -s out/gemm_ops.csv
venv/bin/tracelens-graph targets >/dev/null
