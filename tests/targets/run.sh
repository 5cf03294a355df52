#!/bin/sh
# Runs one target's suite and golden vectors. It prints at the end, so that targets can run in parallel.
# Usage: [RUNNER='qemu-arm -cpu cortex-a9'] [FLAGS=--finite] [TESTS='NAME...'] [CHECK_FLAGS=--once]
#        run.sh DIRECTORY ISA EFFORT [VECTORS...]
set -u
directory=$1 isa=$2 effort=$3
shift 3
name=$(basename "$directory") log=$directory/log started=$(date +%s)

if [ "${RUNNER:=}" = unavailable ]; then
    echo "*** $name: COMPILED BUT NOT RUN: neither this processor nor QEMU has its instructions; see the emulated targets ***"
    exit 0
fi

# A seed per target widens what they cover between them. An abort lets the tests name the case that a sanitizer stopped.
seed=$(($(echo "$name" | cksum | cut -d' ' -f1) % 1000 + 1))
export ASAN_OPTIONS=abort_on_error=1 UBSAN_OPTIONS=abort_on_error=1:print_stacktrace=1

run() {
    status=0
    $RUNNER "$directory/test" ${FLAGS:-} --effort "$effort" --seed "$seed" ${TESTS:-} || status=1
    grep -q "^nnk .* for $isa," "$log" || { echo "this build should have used $isa" && status=1; }
    [ $# -eq 0 ] || $RUNNER "$directory/check" ${FLAGS:-} ${CHECK_FLAGS:-} "$@" || status=1
    return $status
}

if run "$@" >"$log" 2>&1; then
    awk -v name="$name" -v seconds=$(($(date +%s) - started)) '
        / passed, / { results = results (results ? "; golden vectors: " : "") $0 }
        END { print name ": " results " (" seconds " s)" }' "$log"
else
    sed "s/^/$name: /" "$log"
    echo "$name: FAILED"
    exit 1
fi
