#!/usr/bin/env bash
# Builds with clang's sanitizers, `address` (with UBSan) or `thread`, beside a plain build, and runs the tests.
# Further words go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
plain=$(realpath "${BUILD:-build}") kind=$1
build=$plain-$kind flags=$kind
shift
[ "$kind" != address ] || flags=address,undefined

cmake -S . -B "$build" -G Ninja -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_BUILD_TYPE=Sanitized -DCMAKE_CXX_FLAGS=-w \
  -DTPURUN_SANITIZE="$flags" -DTPURUN_WORKER_LIBRARY="$plain/lib/libtpurun.so.1" >/dev/null
cmake --build "$build" --parallel "$(nproc)" --target tpurun unit-tests simulation

"$build/tests/unit-tests"
"$build/tests/simulation" 200
# What is left out bounds memory, links a plain program, needs an agent that is static or is uploaded within seconds,
# or takes minutes over 30,000 files.
TPURUN_SANITIZED=1 TPURUN_BINARY=$build/bin/tpurun /usr/bin/python3 -m pytest -q -n "$(nproc)" \
  --ignore tests/e2e/test_installing.py --ignore tests/e2e/test_containers.py \
  -k 'not (memory or a_reader_that_pauses or lost_with_nobody_attached or ctrl_c_during_activate or installed_library or an_upload_that or an_image_without_bash or few_calls_serve or more_files_than)' "$@"
