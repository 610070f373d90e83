#!/bin/sh
# Builds train.cpp on this host, against the libtpurun that every worker has, and runs it.
set -e
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
# shellcheck disable=SC2046 # The flags are several words.
c++ -std=c++17 -O2 train.cpp $(pkg-config --cflags --libs tpurun) -o "$folder/train"
"$folder/train"
