#!/usr/bin/env bash
# Runs every linter, and the type checker, on a configured build folder's sources.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${1:-build}
PATH=$PATH:${TPURUN_TEST_ENVIRONMENTS:-/opt/tpurun-ci}/tools/bin
files() { git ls-files -z --cached --others --exclude-standard "$@"; }

files '*.c' '*.cpp' '*.h' '*.hpp' | xargs -0 clang-format-19 --dry-run --Werror
files '*.sh' .ci/run | xargs -0 shellcheck
ruff check --quiet .
ruff format --check --quiet .
# One at a time, since the examples share file names.
files '*.py' ':!tests' | xargs -0 -n 1 /usr/bin/python3 -m mypy --no-error-summary
files '*.cpp' | xargs -0 /usr/bin/python3 scripts/tidy.py "$build"
echo "Lint and types: clean"
