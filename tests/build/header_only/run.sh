#!/usr/bin/env bash
# Runs one group of drop-in tests in a temporary directory. Usage, from the project's root: CLANG=... run.sh GROUP
set -eEuo pipefail
group=$1 root=$PWD work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
trap 'echo "dropin $group: FAILED: $BASH_COMMAND"' ERR
cd "$work_directory"
cp "$root"/nnk{,_avx,_neon}.h "$root"/extras/nnk_opencl.h .
taken_names=$root/tests/build/header_only/taken_names.h
avx512='-mavx512f -mavx512vl -mavx512bw -mavx512dq'
newlib_headers=/usr/lib/arm-none-eabi/include
strict=(-Wall -Wextra -pedantic -Wvla -Werror)

check_readme() {
    awk '/^```c$/ { inside = 1; next } inside && /^```/ { exit } inside' "$root/README.md" >example.c
    cc -O2 -DNNK_IMPLEMENTATION example.c
    ./a.out >with_simd.txt
    cc "${strict[@]}" -std=c99 -fsyntax-only example.c
    rm nnk_avx.h nnk_neon.h a.out
    cc -DNNK_IMPLEMENTATION example.c
    ./a.out >without_simd.txt
    test -s with_simd.txt -a -s without_simd.txt
}

# Builds the three configurations that the top of nnk.h describes, in C and in C++. Also links each language against the
# other's object, and builds callers with flags that change the layout of enums and structs.
check_programs() {
    cp "$root"/tests/build/header_only/{main,smooth}.c .
    printf '#include "nnk.h"\n#define NNK_IMPLEMENTATION\n#include "nnk.h"\n#include "nnk.h"\n' |
        cat - smooth.c >whole.c
    local c=(cc -std=c99 "${strict[@]}") cxx=(c++ -std=c++11 "${strict[@]}" -x c++)
    local static_flags=(-DNNK_IMPLEMENTATION -DNNK_STATIC -include "$taken_names" -include nnk_opencl.h -ldl)
    "${c[@]}" -DNNK_IMPLEMENTATION -x c -c nnk.h -o c.o
    "${cxx[@]}" -DNNK_IMPLEMENTATION -c nnk.h -o cxx.o
    build_and_run "${c[@]}" main.c whole.c
    build_and_run "${c[@]}" main.c smooth.c c.o
    build_and_run "${c[@]}" main.c smooth.c "${static_flags[@]}"
    build_and_run "${c[@]}" main.c smooth.c cxx.o
    build_and_run "${c[@]}" main.c smooth.c c.o -fshort-enums
    build_and_run "${c[@]}" main.c smooth.c c.o -fpack-struct=1
    build_and_run "${c[@]}" main.c whole.c -fopenmp
    build_and_run "${cxx[@]}" main.c whole.c
    build_and_run "${cxx[@]}" main.c smooth.c -x none c.o
    build_and_run "${cxx[@]}" main.c smooth.c "${static_flags[@]}"
}

build_and_run() {
    "$@" && ./a.out && rm a.out && return
    echo "while building and running: $*"
    return 1
}

# Usage: compile COMPILER FLAG... It leaves the implementation's assembly in nnk.s.
compile() {
    "$@" "${strict[@]}" -DNNK_IMPLEMENTATION -S nnk.h -o nnk.s && return
    echo "from: $*"
    return 1
}

# These builds are unoptimized, for speed; targets.mk covers the other levels. Each set of flags is compiled with the
# next C or C++ standard in the list.
check_warnings() {
    local standards=('-xc -std=c99' '-xc++ -std=c++11' '-xc -std=c11' '-xc++ -std=c++20' '-xc -std=c23'
        '-xc++ -std=c++23') standard_index=0 exclusion_flags flags
    exclusion_flags=$(grep -oE '^ \* +NNK_NO_[A-Z0-9_]+' nnk.h | sed 's/.* /-D/')
    test -n "$exclusion_flags"
    for flags in '' '-mavx2 -mfma' '-mavx2 -mfma -mf16c -mavxvnni' "$avx512 -mavx512vnni" \
        $exclusion_flags "$exclusion_flags"; do
        compile gcc ${standards[standard_index++ % 6]} $flags -include "$taken_names"
        compile "$CLANG" ${standards[standard_index % 6]} $flags -include "$taken_names"
    done
    for flags in aarch64-linux-gnu 'aarch64-linux-gnu -march=armv8.6-a' 'arm-linux-gnueabihf -mfpu=neon-vfpv4'; do
        compile "$CLANG" -xc++ -std=c++11 -ffreestanding --target=$flags -include "$taken_names"
    done
    compile gcc -xc -std=c99 -Og # it inlines less than any other level
    # Debian's own compilers represent the older compilers in vendors' SDKs.
    compile gcc-12 -xc -std=c99 $avx512 -mavx512vnni
    compile clang-14 -xc++ -std=c++11 -mavx2 -mfma
}

# Windows does not align the stack for AVX, so the object must contain no aligned 256-bit or 512-bit move.
check_mingw() {
    local gcc=("$root"/tests/targets/unpatched_mingw.sh -std=c99 "${strict[@]}" -DNNK_IMPLEMENTATION -xc -c)
    count_aligned_moves() { objdump -d nnk.o | awk '/vmov(ap|dqa).*%[yz]mm/ { count++ } END { print count + 0 }'; }
    "${gcc[@]}" -mavx2 -U__SEH__ nnk.h -o nnk.o
    test "$(count_aligned_moves)" -gt 0 # without nnk's workaround
    "${gcc[@]}" -mavx2 -include windows.h -include complex.h nnk_opencl.h -o nnk.o
    test "$(count_aligned_moves)" = 0
    "${gcc[@]}" $avx512 nnk.h -o nnk.o
    test "$(count_aligned_moves)" = 0
}

# /arch:AVX2 must enable FMA and F16C, with clang-cl's macros and with those of Microsoft's compiler.
check_msvc() {
    local clang=("$CLANG" -ffreestanding -fms-compatibility-version=19.29) flags target
    local microsoft=$root/tests/build/header_only/microsoft
    for flags in '-xc -std=c11' '-xc++ -std=c++20' "-xc -std=c11 -isystem $microsoft -include $microsoft/cl.h"; do
        compile "${clang[@]}" --target=x86_64-pc-windows-msvc -march=haswell $flags
        grep -q 'vfmadd.*ymm' nnk.s
        grep -q vcvtph2ps nnk.s
    done
    for target in aarch64 arm64ec; do
        compile "${clang[@]}" --target=$target-pc-windows-msvc -xc -std=c11
        grep -q '"neon64"' nnk.s
        grep -q fmla nnk.s
    done
}

# Usage: expect_isa ISA COMPILER FLAG... The implementation must assemble, and select that instruction set.
expect_isa() {
    "${@:2}" -xc -std=c99 "${strict[@]}" -DNNK_IMPLEMENTATION -DNNK_NO_TRAINING -c nnk.h -o nnk.o &&
        strings -n 3 nnk.o | grep -cx "$1" >/dev/null && return
    echo "expected $1 from: ${*:2}"
    return 1
}

# An intrinsic compiles only if the flags include its own extension. targets.mk runs -mfma and -mavx512f.
check_x86_subsets() {
    expect_isa portable gcc -mno-sse2
    expect_isa sse2 gcc -mf16c -mfma4
    expect_isa sse2 "$CLANG" -march=bdver2
    expect_isa avx2 gcc -mavx512vnni -mavx512vl
    expect_isa avx2 "$CLANG" -march=knl
    expect_isa avx2-vnni gcc -mavxvnni
    expect_isa avx2-vnni gcc -mavxvnni -mavx512bw
}

check_arm_subsets() {
    local clang=("$CLANG" -ffreestanding -isystem "$newlib_headers")
    expect_isa helium "${clang[@]}" --target=arm-none-eabi -mcpu=cortex-m55+nomve.fp -mfloat-abi=hard
    expect_isa dsp "${clang[@]}" --target=arm-none-eabi -mcpu=cortex-m55 -mfloat-abi=soft
    expect_isa dsp arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=soft
    expect_isa portable arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=hard -mbig-endian
    expect_isa neon arm-none-eabi-gcc -march=armv8.2-a+dotprod -mfloat-abi=softfp
    expect_isa neon64-dotprod "${clang[@]}" --target=aarch64-none-elf -march=armv8.2-a+dotprod -mstrict-align
}

# Usage: expect_unwritten REGISTERS COMPILER FLAG... The inline assembly must compile under flags that reserve
# REGISTERS, a regular expression, and no instruction may name one other than as a base address or a source.
expect_unwritten() {
    "${@:2}" -std=c99 "${strict[@]}" -I. -c "$root"/tests/build/header_only/mcu_ukernels.c -o nnk.o &&
        arm-none-eabi-objdump -d -m armv8.1-m.main -M reg-names-raw --no-show-raw-insn nnk.o >nnk.s &&
        grep -qE 'smlad|vmlava' nnk.s &&
        ! grep -E "	($1),|\{[^}]*\b($1)\b|	ldrd	r[0-9]+, ($1),|\[($1)(\],|.*\]!)" nnk.s && return
    echo "from: ${*:2}"
    return 1
}

check_reserved_registers() {
    local core level clang=("$CLANG" --target=arm-none-eabi -isystem "$newlib_headers") pic='-fPIC -msingle-pic-base'
    for core in '-mcpu=cortex-m4 -mfloat-abi=soft' '-mcpu=cortex-m55 -mfloat-abi=hard'; do
        for level in -O0 -Og -Os -O2; do
            expect_unwritten r9 arm-none-eabi-gcc $core $level $pic -fno-omit-frame-pointer
            expect_unwritten 'r9|r10' arm-none-eabi-gcc $core $level $pic -mpic-register=r10 -ffixed-r9
            expect_unwritten r9 "${clang[@]}" $core $level -frwpi -fropi -fno-omit-frame-pointer
        done
        expect_unwritten r9 "${clang[@]}" $core -O2 -ffixed-r9 -fno-omit-frame-pointer -mframe-chain=aapcs
    done
}

# IAR's, Arm's older and Microsoft's compilers define the feature macros, but have no GNU C. Empty files replace the
# system headers, so that only nnk's own code remains after preprocessing.
check_without_gnu_c() {
    local row
    mkdir include
    touch include/{stdarg,stddef,stdint,stdbool,string,emmintrin,immintrin,arm_neon,arm_mve}.h
    for row in 'portable arm-none-eabi -mcpu=cortex-m4' 'portable arm-none-eabi -mcpu=cortex-m55 -mfloat-abi=hard' \
        'neon arm-none-eabi -mcpu=cortex-a7 -mfloat-abi=hard' 'neon64 aarch64-none-elf' \
        'neon64-i8mm aarch64-none-elf -march=armv8.6-a' 'neon64 arm64ec-pc-windows-msvc' 'sse2 x86_64-linux-gnu' \
        'avx2 x86_64-w64-mingw32 -mavx2' "avx512-vnni x86_64-linux-gnu $avx512 -mavx512vnni"; do
        "$CLANG" --target=${row#* } -O2 -ffast-math -fgnuc-version=0 -U__clang__ -nostdinc -Iinclude \
            -DNNK_IMPLEMENTATION -xc -E -P nnk.h >nnk.i
        grep -q "return \"${row%% *}\"" nnk.i
        if grep -E '\b(__asm|asm\b|__attribute|__builtin|__typeof|__extension)|#pragma (GCC|clang)' nnk.i; then
            echo "GNU C remains for: $row"
            return 1
        fi
    done
    expect_isa portable "$CLANG" --target=arm-none-eabi -mcpu=cortex-m55 -mfloat-abi=hard -isystem "$newlib_headers" \
        -fgnuc-version=0 -U__clang__ -fno-gnu-inline-asm -Wno-unused-function -Wno-error -w
}

check_wasm() { compile "$CLANG" --target=wasm32 -ffreestanding -xc -std=c99; }

# Each processor must select the widest build that it supports, and print the same image.
check_dispatch() {
    local build_directory=$root/build/dispatch source=$root/examples/dispatch
    expect_outline() { "${@:2}" | diff - <(echo "Running on $1" && cat "$root"/tests/build/header_only/outline.txt); }
    expect_outline sse2 qemu-x86_64 -cpu qemu64 "$build_directory"/outline
    expect_outline sse2 qemu-x86_64 -cpu max,-fma "$build_directory"/outline
    expect_outline avx2 qemu-x86_64 -cpu max,-avx512f "$build_directory"/outline
    if grep -qw avx512vl /proc/cpuinfo; then
        expect_outline avx512 "$build_directory"/outline
    else
        echo "*** dispatch: AVX-512 IS EMULATED: this processor lacks its instructions ***"
        "$CLANG" -std=c23 -I. -mavx2 -mfma -mf16c -Wno-psabi -include "$root"/tests/targets/emulated_avx512.h \
            -c "$source"/edges.c
        "$CLANG" -std=c23 '-D__builtin_cpu_supports(feature)=1' "$source"/main.c edges.o \
            "$build_directory"/{baseline,avx2}.o -lm
        expect_outline avx512 qemu-x86_64 -cpu max ./a.out
    fi
}

# Every macro that nnk leaves defined must have its prefix, except those of the standard headers that it includes.
check_macros() {
    list_macros() { cc -dM -E -x c "$@" | awk '{ sub(/\(.*/, "", $2); print $2 }' | sort; }
    printf '#include <%s.h>\n' stdarg stdbool stddef stdint emmintrin | list_macros - >standard.txt
    list_macros -DNNK_IMPLEMENTATION nnk.h >all.txt
    comm -13 standard.txt all.txt | awk '!/^(NNK|nnk)_/ { print "unprefixed: " $0; failed = 1 } END { exit failed }'
}

# NNK_NO_TRAINING removes every function of the training API, and the linker alone leaves the same functions and
# objects, of the same sizes. Inlining is off, since it follows the number of callers. Literals are not compared: the
# compiler pools them in sections that the linker cannot split.
check_training() {
    cp "$root"/tests/build/header_only/{main,smooth}.c .
    local c=(cc -std=c99 -O1 -fno-inline "${strict[@]}" -ffunction-sections -fdata-sections) build
    "${c[@]}" -DNNK_IMPLEMENTATION -x c -c nnk.h -o with.o
    "${c[@]}" -DNNK_IMPLEMENTATION -DNNK_NO_TRAINING -x c -c nnk.h -o without.o
    for build in with without; do
        nm --defined-only --just-symbols $build.o >$build.symbols
        "${c[@]}" main.c smooth.c $build.o -Wl,--gc-sections
        ./a.out
        nm --print-size a.out | awk 'NF == 4 { sub(/\.[0-9]+$/, "", $4); print $4, $2 }' | sort >$build.size
    done
    sed -n 's/^NNK_API .*\(nnk_[a-z0-9_]*\)(.*/\1/p' "$root"/src/api/{gradients,learning}.h >training.symbols
    test "$(grep -cxFf training.symbols with.symbols)" = "$(wc -l <training.symbols)"
    test -z "$(comm -12 <(sort training.symbols) <(sort without.symbols))"
    grep -q "^nnk_conv " with.size
    diff with.size without.size
}

"check_$group"
echo "dropin $group: passed"
