name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: debian:12
      # The test hosts are namespaces.
      options: --privileged --init
    steps:
      - name: Install what the checkout needs
        run: apt-get update -qq && apt-get install -y -qq git ca-certificates bzip2 zstd
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/tpurun-lint
          key: ci-${{ github.sha }}
          restore-keys: ci-
      - run: git config --global --add safe.directory "$PWD" && .ci/run
