#!/usr/bin/env bash
# Builds the fuzz targets beside a plain build, gives each some seconds of CPU time, and prints a table.
# The corpus is kept in that build.
#   fuzz.sh [SECONDS [TARGET...]]
set -euo pipefail
cd "$(dirname "$0")/.."
plain=$(realpath "${BUILD:-build}") seconds=${1:-60}
build=$plain-fuzz work=$plain-fuzz/fuzzing
targets=${*:2}
[ -n "$targets" ] || targets=$(cut -d ' ' -f 1 tests/fuzz/seeds.txt | sort -u)

cmake -S . -B "$build" -G Ninja -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_BUILD_TYPE=Sanitized -DCMAKE_CXX_FLAGS='-w -O1' \
  -DTPURUN_SANITIZE=address,undefined,fuzzer-no-link -DTPURUN_WORKER_LIBRARY="$plain/lib/libtpurun.so.1" >/dev/null
cmake --build "$build" --parallel "$(nproc)" --target fuzz

fuzz() {
  local corpus=$work/$1 log=$work/$1.log result=none
  mkdir -p "$corpus" "$corpus.scratch"
  split -l 1 --additional-suffix=.seed <(sed -n "s/^$1 //p" tests/fuzz/seeds.txt) "$corpus/"
  for seed in "$corpus"/*.seed; do printf %b "$(<"$seed")" >"$seed"; done
  [ "$1" != spec ] || for spec in configs/*/*.y*ml; do cp "$spec" "$corpus/${spec//\//-}"; done
  [ "$1" != records ] || cp tests/e2e/format1/{result,detached} "$corpus"
  TPURUN_FUZZ=$1 TPURUN_FUZZ_FOLDER=$corpus.scratch "$build/tests/fuzz" -max_len=2048 \
    -timeout=25 -print_final_stats=1 -artifact_prefix="$work/$1-" "$corpus" >"$log" 2>&1 &
  # libFuzzer's own limit goes by the clock, and so would cut the work short on a busy machine.
  while used=$(ps -o cputimes= -p $!) && [ "$used" -lt "$seconds" ]; do sleep 1; done
  kill -USR1 $! 2>/dev/null || true
  wait $! || result="see $log"
  echo "| $1 | $(sed -n 's/^stat::number_of_executed_units: *//p' "$log") | $result |"
}
export -f fuzz
export build seconds work

printf '\nFuzzing, %s s of CPU time each\n\n| target | inputs | faults |\n| --- | --- | --- |\n' "$seconds"
mkdir -p "$work"
# shellcheck disable=SC2016
xargs -n 1 -P "$(nproc)" bash -ec 'fuzz "$0"' <<<"$targets" | sort | tee "$work/table"
! grep -qv 'none |$' "$work/table"
