#!/usr/bin/env bash
# The first process of a test host, in namespaces of its own. The host lives until stdin closes.
set -euo pipefail
name=$1 bed=$2 supplies=$3 sshd_config=${4:-}
folder=$bed/$name

hostname "$name"
# One call of mount costs far less than one for each. /var/tmp is its own too, but for the bed's two folders.
cat >"$folder/fstab" <<END
own /dev/shm tmpfs defaults
own /run tmpfs defaults
own /run/sshd tmpfs mode=755,X-mount.mkdir
own /tmp tmpfs defaults
$folder/home /home none bind
$folder/hosts /etc/hosts none bind
$folder/passwd /etc/passwd none bind
$folder/group /etc/group none bind
$folder/nsswitch.conf /etc/nsswitch.conf none bind
/var/tmp /run/outside none bind,X-mount.mkdir
own /var/tmp tmpfs defaults
/run/outside/${bed##*/} $bed none bind,X-mount.mkdir
/run/outside/${supplies##*/} $supplies none bind,X-mount.mkdir
END
mount --all --fstab "$folder/fstab"
if [ -n "$sshd_config" ]; then
  env --default-signal /usr/sbin/sshd -f "$sshd_config" -E "$folder/sshd.log"
  until grep -qs 'listening on 0.0.0.0' "$folder/sshd.log"; do sleep 0.005; done
fi
echo ready
# Waiting on a child, bash also reaps the orphans that it inherits.
cat >/dev/null
