#!/usr/bin/env bash
# Runs each fuzz target of a build with libFuzzer for some seconds, and prints a table. The corpus is kept there.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1 seconds=${2:-60}
work=$build/fuzzing

fuzz() {
  local corpus=$work/$1 log=$work/$1.log result=none
  mkdir -p "$corpus" "$corpus.scratch"
  split -l 1 --additional-suffix=.seed <(sed -n "s/^$1 //p" tests/fuzz/seeds.txt) "$corpus/"
  for seed in "$corpus"/*.seed; do printf %b "$(<"$seed")" >"$seed"; done
  [ "$1" != spec ] || for spec in configs/*/*.y*ml; do cp "$spec" "$corpus/${spec//\//-}"; done
  [ "$1" != records ] || cp tests/e2e/format1/result "$corpus"
  TPURUN_FUZZ=$1 TPURUN_FUZZ_FOLDER=$corpus.scratch "$build/tests/fuzz" -max_total_time="$seconds" -max_len=2048 \
    -timeout=25 -print_final_stats=1 -artifact_prefix="$work/$1-" "$corpus" >"$log" 2>&1 || result="see $log"
  echo "| $1 | $(sed -n 's/^stat::number_of_executed_units: *//p' "$log") | $result |"
}
export -f fuzz
export build seconds work

printf '\nFuzzing, %s s each\n\n| target | inputs | faults |\n| --- | --- | --- |\n' "$seconds"
mkdir -p "$work"
# shellcheck disable=SC2016
cut -d ' ' -f 1 tests/fuzz/seeds.txt | sort -u | xargs -n 1 -P "$(nproc)" bash -ec 'fuzz "$0"' | sort | tee "$work/table"
! grep -qv 'none |$' "$work/table"
