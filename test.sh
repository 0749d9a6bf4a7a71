#!/usr/bin/env bash
# Installs all that the checks need into .nox/, and runs them. Arguments go to nox.
set -euo pipefail
cd "$(dirname "$0")"
python3 -m venv .nox/runner
.nox/runner/bin/pip install --quiet "nox[pbs]>=2026.12"
exec .nox/runner/bin/nox "$@"
