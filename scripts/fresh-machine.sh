#!/usr/bin/env bash
# Tries the last commit in a fresh debootstrap of a Debian release, as root: bookworm (12) or trixie (13).
#   fresh-machine.sh RELEASE FOLDER [COMMAND]
# It clones from a git URL and runs the README's commands, or COMMAND in their place. It then installs, removes the
# clone, and runs a job on two hosts that are shells of their own.
set -euo pipefail
release=$1 root=$2 command=${3:-make demo && make test}
scripts=$(dirname "$0")
inside() { "$scripts/debian-root.sh" "$release" "$root" "$1"; }

inside 'apt-get install -y -qq --no-install-recommends make git ca-certificates >/dev/null'
git clone -q --bare "$(git -C "$scripts" rev-parse --path-format=absolute --git-common-dir)" "$root/srv/tpurun-$$.git"
inside "
  git clone -q file:///srv/tpurun-$$.git /srv/tpurun-$$ && cd /srv/tpurun-$$
  git checkout -q $(git -C "$scripts" rev-parse HEAD)
  ($command)
  cmake --install build >/dev/null
  cd / && rm -rf /srv/tpurun-$$ /srv/tpurun-$$.git
  tpurun -H a,b --set 'transport=[env]' -- tpurun-ctl barrier
"
echo "$release: passed"
