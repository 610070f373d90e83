#!/usr/bin/env bash
# After `make wheel`, as root: tries the wheel, the tarball and any .deb of `make package` in a debootstrap that has
# Python, and no compiler or -dev package. Each runs a job on two hosts that are shells of their own.
#   try-packages.sh RELEASE NEW_FOLDER
set -euo pipefail
shopt -s nullglob
release=$1 root=$2 top=$(dirname "$0")/..
inside() { "$top/scripts/debian-root.sh" "$release" "$root" "$1"; }
job="demo/fit.yaml -H a,b --set sync=. --set 'transport=[env]'"

mkdir "$root"
inside 'apt-get install -y -qq --no-install-recommends python3-venv >/dev/null'
cp "$top"/dist/tpurun-*.{whl,tar.gz} "$top"/build/tpurun_*.deb "$root/srv/"
inside "
  if dpkg-query -W | grep -E -e '-dev\b|libssh2|libcurl'; then exit 1; fi
  try() { cd \$(mktemp -d); \$1 example demo; \$1 -q $job; rm -r ~/.cache/tpurun ~/tpurun; }
  python3 -m venv /opt/venv
  /opt/venv/bin/pip install -q --no-index /srv/tpurun-*.whl
  /opt/venv/bin/python -c 'import tpurun; tpurun.barrier()'
  try /opt/venv/bin/tpurun
  tar -xf /srv/tpurun-*.tar.gz -C /opt
  try /opt/tpurun-*/bin/tpurun
  if ls /srv/tpurun_*.deb >/dev/null 2>&1; then
    apt-get install -y -qq --no-install-recommends /srv/tpurun_*.deb >/dev/null
    try tpurun
    apt-get purge -y -qq tpurun >/dev/null
    test ! -e /usr/bin/tpurun
  fi
"
echo "$release: passed"
