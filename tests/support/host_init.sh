#!/usr/bin/env bash
# The first process of a test host, in namespaces of its own. The host lives until stdin closes.
set -euo pipefail
name=$1 bed=$2 supplies=$3 sshd_config=${4:-}
folder=$bed/$name

hostname "$name"
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /run
mount --bind "$folder/home" /home
for file in hosts passwd group nsswitch.conf; do mount --bind "$folder/$file" "/etc/$file"; done
mount -t tmpfs tmpfs /tmp
mkdir /run/sshd /run/outside
# A /var/tmp of its own too, with the bed's two folders in their places.
mount --bind /var/tmp /run/outside
mount -t tmpfs tmpfs /var/tmp
for shared in "$bed" "$supplies"; do mount --mkdir --bind "/run/outside/${shared##*/}" "$shared"; done
if [ -n "$sshd_config" ]; then
  env --default-signal /usr/sbin/sshd -f "$sshd_config" -E "$folder/sshd.log"
  until grep -qs 'listening on 0.0.0.0' "$folder/sshd.log"; do sleep 0.005; done
fi
echo ready
# Waiting on a child, bash also reaps the orphans that it inherits.
cat >/dev/null
