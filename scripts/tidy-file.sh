#!/usr/bin/env bash
# clang-tidy on one file of a finished build, unless it has passed with these very inputs before.
set -euo pipefail
build=$1 file=$2
passed=${XDG_CACHE_HOME:-$HOME/.cache}/tpurun-lint
mkdir -p "$passed"

object=$(ninja -C "$build" -t query "$PWD/$file" | grep -m1 -o '[^ ]*\.o$')
key=$({
  clang-tidy-19 --version
  cat .clang-tidy tests/.clang-tidy CMakeLists.txt
  ninja -C "$build" -t deps "$object" | sed -n 's/^    //p' | (cd "$build" && xargs -d '\n' cat)
  cat "$file"
} | sha256sum | cut -c1-32)
[ ! -e "$passed/$key" ] || exit 0

if ! findings=$(clang-tidy-19 -p "$build" --quiet --extra-arg=-Wno-everything "$file" 2>&1); then
  echo "$findings"
  exit 1
fi
touch "$passed/$key"
