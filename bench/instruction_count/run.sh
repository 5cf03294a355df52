#!/bin/sh
# Runs an image of count.c on case files, and prints the table. The makefile sets CORE, KERNEL, BASELINE and QEMU.
# Usage: run.sh IMAGE CASES...
set -eu
image=$1
shift
scratch=$(mktemp -d build/arm/count.XXXXXX)
trap 'rm -r "$scratch"' EXIT
trap exit INT TERM

case $CORE in
cortex-m*) pack_options=--tflite-filters image_option=-kernel ;;
*) pack_options= image_option= ;;
esac
mark_address=$(readelf --wide --symbols "$image" | awk '$8 == "count_mark" { print $2 }')

build/arm/pack $pack_options ${KERNEL:+--kernel "$KERNEL"} "$@" > "$scratch/vectors"
status=0
$QEMU -plugin "build/arm/plugin.so,mark=$mark_address" -d plugin -D "$scratch/counts" $image_option "$image" \
    < "$scratch/vectors" > "$scratch/rows" || status=$?
[ $status -eq 0 ] || echo "FAILED: $image ended with status $status" >&2
awk -F '\t' -v core="$CORE" -v counts="$scratch/counts" -v baseline="$BASELINE" -f bench/instruction_count/table.awk "$scratch/rows"
exit $status
