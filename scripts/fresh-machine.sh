#!/usr/bin/env bash
# Tries the last commit in a fresh debootstrap of a Debian release, as root: bookworm (12) or trixie (13).
#   fresh-machine.sh RELEASE FOLDER [COMMAND]
# It clones from a git URL and runs the README's commands, or COMMAND in their place. It then installs, removes the
# clone, and runs a job on two hosts that are shells of their own.
set -euo pipefail
release=$1 root=$(realpath -m "$2") command=${3:-make demo && make test}
repository=$(cd "$(dirname "$0")/.." && git rev-parse --path-format=absolute --git-common-dir)
commit=$(git -C "$(dirname "$0")" rev-parse HEAD)

[ -e "$root/usr/bin/make" ] || debootstrap --variant=minbase --include=make,git,ca-certificates "$release" "$root"
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d" # No package may start its daemon.
chmod +x "$root/usr/sbin/policy-rc.d"
cp /etc/resolv.conf /etc/hosts "$root/etc/"
git clone -q --bare "$repository" "$root/srv/tpurun-$$.git"

inside="
  git clone -q file:///srv/tpurun-$$.git /srv/tpurun-$$ && cd /srv/tpurun-$$ && git checkout -q $commit
  ($command)
  cmake --install build >/dev/null
  cd / && rm -rf /srv/tpurun-$$ /srv/tpurun-$$.git
  tpurun -H a,b --set 'transport=[env]' -- tpurun-ctl barrier
"
# The tests make namespaces of their own, which a plain chroot does not allow.
# shellcheck disable=SC2016
unshare --mount --pid --fork --kill-child sh -ec '
  mount --rbind "$0" "$0"; cd "$0"
  mount -t proc proc proc; mount --rbind /dev dev; mount --rbind /sys sys
  pivot_root . mnt; umount -l /mnt
  env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin LANG=C.UTF-8 bash -ec "$1"' "$root" "$inside"
echo "$release: passed"
