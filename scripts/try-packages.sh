#!/usr/bin/env bash
# After `make package`, as root: tries the tarball and then the .deb in a debootstrap of this Debian release, which
# has no compiler and no -dev package. Each runs a job on two hosts that are shells of their own.
#   try-packages.sh BUILD NEW_FOLDER
set -euo pipefail
build=$1 root=$2
inside() { "$(dirname "$0")/debian-root.sh" "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" "$root" "$1"; }
job="-H a,b --set 'transport=[env]' -- tpurun-ctl barrier"

mkdir "$root"
inside 'apt-get install -y -qq --no-install-recommends openssl >/dev/null'
cp "$build"/tpurun-*.tar.gz "$build"/tpurun_*.deb "$root/srv/"
inside "
  if dpkg-query -W | grep -E -e '-dev\b|libssh2'; then exit 1; fi
  tar -xf /srv/tpurun-*.tar.gz -C /opt
  /opt/tpurun-*/bin/tpurun $job
  rm -r /opt/tpurun-* ~/.cache/tpurun
  apt-get install -y -qq --no-install-recommends /srv/tpurun_*.deb >/dev/null
  tpurun $job
  apt-get purge -y -qq tpurun >/dev/null
  test ! -e /usr/bin/tpurun
"
echo "The tarball and the .deb: passed"
