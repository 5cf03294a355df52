#!/bin/sh
# Generates a build's test vectors and runs them under QEMU. It prints at the end, so that builds can run in parallel.
# Usage: QEMU=... run_vectors.sh BUILD MAX_BYTES SEED EFFORT [EFFORT_DIVISOR]
set -eu
build=$1 directory=build/arm/$1 started=$(date +%s) effort=$((($4 - 1) / ${5:-1} + 1))
tests/targets/symbols.sh "$directory/nnk.o"

# A seed per build widens what they cover between them.
build/arm/generate_vectors "$(basename "$build")" "$2" "$build $3" "$effort" > "$directory/vectors"
status=0
timeout $((60 + 3 * $4)) $QEMU -kernel "$directory/run_vectors.elf" < "$directory/vectors" > "$directory/log" 2>&1 || status=$?
sed "s|^|$build: |; \$s|\$| ($(($(date +%s) - started)) s)|" "$directory/log"
[ $status -eq 0 ] || { echo "$build: FAILED with status $status" && exit 1; }
