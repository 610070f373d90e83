#!/usr/bin/env bash
# Installs what the tests run as real workers: from conda-forge if micromamba is here, else Debian's PyTorch.
# With `wheel`, it only installs what builds that.
set -euo pipefail
# Outside the home folder, because the test hosts' user has to read it.
environments=${TPURUN_TEST_ENVIRONMENTS:-/opt/tpurun-ci}

if ! command -v micromamba >/dev/null; then
  [ "${1:-}" != wheel ] || { echo "The wheel needs micromamba, for conda-forge's compilers." >&2; exit 1; }
  echo "Without micromamba, the tests of JAX, TensorFlow, Accelerate, Open MPI 5, buckets, Kubernetes and libssh2 1.11 are skipped." >&2
  exec "$(dirname "$0")/install-packages.sh" python3-torch
fi

create() {
  local prefix=$environments/$1
  shift
  [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ] || return 0
  if ! mkdir -p "$environments" 2>/dev/null || [ ! -w "$environments" ]; then
    echo "Creating $environments with sudo." >&2
    sudo install -d -o "$(id -u)" "$environments"
  fi
  echo "Installing $* from conda-forge in $prefix" >&2
  micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "$@"
  echo "$*" >"$prefix/.installed"
}

if [ "${1:-}" = wheel ]; then
  create wheel python=3.12 pip scikit-build-core wheel cmake ninja pkg-config gxx_linux-{64,aarch64}=14.3 sysroot_linux-{64,aarch64}=2.28 \
    libssh2 zlib yaml-cpp fmt=10 cli11=2.4 libboost-devel=1.84 nlohmann_json=3.11 'openssl<4' libcurl
  exit
fi
create torch python=3.12 pytorch-cpu numpy jax 'jaxlib=*=cpu*' accelerate transformers lightning
# Apart, because its tensorstore would hold PyTorch back.
create orbax python=3.11 orbax-checkpoint 'jax<0.5' 'jaxlib=*=cpu*'
create tensorflow python=3.12 tensorflow-cpu
create openmpi5 'openmpi>=5'
create libssh2 'libssh2>=1.11'
create buckets python=3.12 minio-server awscli google-cloud-storage
create kubernetes kubernetes-server=1.34 kubernetes-client=1.34 etcd coredns
if [ "${1:-}" = google ]; then create google python=3.12 google-cloud-sdk google-api-python-client; fi
if [ "${1:-}" = lint ]; then create tools ruff; fi
