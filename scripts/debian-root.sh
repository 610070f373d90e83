#!/usr/bin/env bash
# Runs shell in a minimal Debian, as root. FOLDER gets a debootstrap of RELEASE unless it has one.
#   debian-root.sh RELEASE FOLDER SCRIPT
set -euo pipefail
release=$1 root=$(realpath -m "$2") script=$3

[ -e "$root/usr/bin/apt-get" ] || debootstrap --variant=minbase "$release" "$root" >/dev/null
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d" # No package may start its daemon.
chmod +x "$root/usr/sbin/policy-rc.d"
cp /etc/resolv.conf /etc/hosts "$root/etc/"

# The tests make namespaces of their own, which a plain chroot does not allow.
# shellcheck disable=SC2016
unshare --mount --pid --fork --kill-child sh -ec '
  mount --rbind "$0" "$0"; cd "$0"
  mount -t proc proc proc; mount --rbind /dev dev; mount --rbind /sys sys
  pivot_root . mnt; umount -l /mnt
  env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
    bash -ec "$1"' "$root" "$script"
