#!/bin/sh
# Fails unless an object of nnk, for any target, stands alone, exports only its own names and has no mutable global.
# Usage: symbols.sh OBJECT
set -eu
symbols=$(readelf --wide --symbols "$1")
sections=$(readelf --wide --sections "$1")
allowed='^(mem(cpy|set|move)|__aeabi_.*|__[a-z]+[sdt][if][0-9]|__stack_chk_.*|_GLOBAL_OFFSET_TABLE_)$'

violations=$(
    echo "$symbols" | awk -v allowed="$allowed" '
        $5 != "GLOBAL" && $5 != "WEAK" { next }
        $7 == "UND" && $8 !~ allowed { print "needs " $8 }
        $8 ~ /^__x86\.get_pc_thunk/ { next }
        $7 != "UND" && ($8 !~ /^nnk_[a-z]/ || $4 != "FUNC") { print "exports " $8 }
        $8 == "nnk_conv" { found = 1 }
        END { if (!found) print "lacks nnk_conv" }'
    # .data.rel.ro holds constant tables of pointers, which only the loader writes.
    echo "$sections" | sed 's/^.*\] //' | awk '
        $1 ~ /^\.[st]?(data|bss)/ && $1 !~ /^\.data\.rel\.ro/ && $5 !~ /^0+$/ { print "has mutable data in " $1 }'
)
[ -z "$violations" ] || { echo "$violations" | sed "s|^|$1 |"; exit 1; }
