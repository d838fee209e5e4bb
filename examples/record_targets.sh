#!/usr/bin/env bash
# Records several targets of the small program beside this file. It needs torch, and no GPU.
#
#   examples/record_targets.sh [DIR]        PYTHON names the interpreter that has torch.
#
# The last target is never called, to show how a miss is reported.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
out=${1:-out/example}

tracelens-graph record -o "$out" \
    --target launchers:rms_norm,launchers:silu_and_mul \
    --target launchers:Experts.run \
    --target launchers:prefill_attention \
    -- "${PYTHON:-python3}" "$here/program.py"

cat "$out/summary.md"
