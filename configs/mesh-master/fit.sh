#!/bin/sh
set -e
python3 train.py --output-dir out "$@"
echo "fit.sh is done"
