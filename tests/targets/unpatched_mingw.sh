#!/usr/bin/env bash
# Emulates an unpatched MinGW gcc. Debian's is patched never to emit an aligned vector move, which hides gcc's bug 54412.
# This makes an aligned move of every wide one that touches the stack. It takes gcc's arguments, with `-o FILE` last.
set -euo pipefail
gcc=x86_64-w64-mingw32-gcc
[[ " $* " == *" -c "* ]] || exec $gcc "$@"
$gcc "${@:1:$#-2}" -S -o - |
    sed -E '/%[yz]mm/ { /\(%r[sb]p\)/ { s/vmovups/vmovaps/; s/vmovdqu(32|64|\s)/vmovdqa\1/ } }' |
    $gcc -x assembler -c - "${@: -2}"
