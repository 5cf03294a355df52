#!/bin/sh
# Prints the flags and sources that build the benchmark with OpenMP and the installed baselines.
# Usage: CC=cc ONEDNN=PREFIX VENV=DIRECTORY find_baselines.sh SCRATCH_DIRECTORY [COMPILER_FLAG]...
scratch=$1
shift
compile=$*
link=
sources=

# Usage: probe_library HEADER EXPRESSION COMPILE_FLAGS LINK_FLAGS [SOURCES]
# Appends the flags and the sources to the result if a program that uses EXPRESSION builds.
probe_library() {
    printf '#include <%s>\nint main(void) { return !%s; }\n' "$1" "$2" > "$scratch/probe.c"
    # shellcheck disable=SC2086 # flags are lists of words
    $CC $3 "$scratch/probe.c" $4 -o "$scratch/probe" 2> /dev/null || return
    compile="$compile $3"
    link="$link $4"
    sources="$sources $5"
}

# oneDNN gets its thread count through OpenMP. The probed function exists since version 3.
if ! { probe_library omp.h 'omp_get_max_threads()' -fopenmp -fopenmp &&
    probe_library dnnl.h 'dnnl_memory_desc_destroy(0)' "-DHAVE_ONEDNN ${ONEDNN:+-isystem $ONEDNN/include}" \
        "${ONEDNN:+-L$ONEDNN/lib -Wl,-rpath,$ONEDNN/lib} -ldnnl" 'bench/baselines/onednn*.c'; } && [ -n "$ONEDNN" ]; then
    echo "bench: excluding oneDNN: $CC cannot build with OpenMP and a oneDNN 3 in $ONEDNN" >&2
fi

# XNNPACK has no version of its own, and later snapshots changed this function's arguments.
version=$(dpkg-query --show --showformat='${Version}' libxnnpack-dev 2> /dev/null)
probe_library xnnpack.h 'xnn_setup_softmax_nc_f32(0, 0, 0, 0, 0)' "-DHAVE_XNNPACK ${version:+-DXNNPACK_VERSION=\\\"$version\\\"}" \
    '-lXNNPACK -lpthreadpool' bench/baselines/xnnpack.c

if [ -f "$VENV/peers-installed" ]; then
    compile="$compile -DBASELINE_PYTHON=\\\"$VENV/bin/python\\\" -DBASELINE_SCRIPT=\\\"$PWD/bench/baselines/python/serve.py\\\""
    sources="$sources bench/baselines/python.c"
fi

printf 'compile=%s\nlink=%s\nsources=%s\n' "$compile" "$link" "$sources"
