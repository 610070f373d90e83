#!/usr/bin/env bash
# Installs the missing Debian packages of the given sets: build, cross, test, lint, bench.
set -euo pipefail

wanted=()
for set in "$@"; do
  case $set in
    build)
      # Debian 12 calls its Boost 1.81 by name; later systems have a new enough one by default.
      boost=libboost-dev
      if grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then boost=libboost1.81-dev; fi
      wanted+=(g++ cmake ninja-build pkg-config python3 openssh-client "$boost" libcli11-dev libfmt-dev
        libcpp-jwt-dev libcurl4-openssl-dev libssh2-1-dev libssl-dev libxxhash-dev libzstd-dev zstd
        liblz4-dev libsodium-dev libyaml-cpp-dev nlohmann-json3-dev)
      ;;
    cross)
      other=arm64 compiler=g++-aarch64-linux-gnu
      if [ "$(uname -m)" = aarch64 ]; then other=amd64 compiler=g++-x86-64-linux-gnu; fi
      wanted+=("$compiler" {liblz4,libsodium,libxxhash,libzstd}-dev:"$other")
      ;;
    test) wanted+=(doctest-dev python3-pytest python3-pytest-xdist python3-cryptography python3-jwt python3-numpy
      python3-boto3 python3-jsonschema python3-yaml curl e2fsprogs elfutils git make openssl
      openssh-server iproute2 nftables procps zsh fish tcsh
      mpich libmpich-dev openmpi-bin libopenmpi-dev python3-mpi4py podman runc docker-registry
      containerd containernetworking-plugins busybox-static iptables jq
      slurmctld slurmd slurm-client munge qemu-user-static dpkg-dev file man-db) ;;
    lint) wanted+=(ccache clang-format-19 clang-tidy-19 git mypy shellcheck) ;;
    sanitize) wanted+=(clang-19 libclang-rt-19-dev llvm-19) ;;
    bench) wanted+=(pdsh clustershell rsync python3-matplotlib) ;;
    *) wanted+=("$set") ;;
  esac
done

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get. Make sure that it has its equivalents of: ${wanted[*]}" >&2
  exit 0
fi
missing=()
for package in "${wanted[@]}"; do
  # Without an architecture, dpkg would answer for all that it has.
  names=("$package")
  [[ $package == *:* ]] || names=("$package:$(dpkg --print-architecture)" "$package:all")
  [[ $(dpkg-query -W -f ' ${db:Status-Status}' "${names[@]}" 2>/dev/null) == *" installed"* ]] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}" >&2
[ -z "${other:-}" ] || "${as_root[@]}" dpkg --add-architecture "$other"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
