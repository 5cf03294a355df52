#!/bin/sh
# Fails if a header leaks a name or a pragma, or if find_leaks.awk misses an injected leak. Usage: run.sh HEADER...
set -eu
find_leaks() { awk -f tests/build/namespace/find_leaks.awk "$@"; }

for injected in '#define MIN(a, b) a' 'static int helper(int nnk_x) { return 0; }' 'typedef struct node *nnk_list;' \
    'typedef struct { int nnk_x; } point;' 'enum { NNK_A = 1, RED };' 'static const int table[] = {1};' \
    'typedef void (*callback)(void);' '#pragma GCC optimize("O3")' '#pragma GCC diagnostic ignored "-Wall"' \
    '#pragma GCC diagnostic push'; do
    echo "$injected" | find_leaks | grep -q . || { echo "leaks: FAILED to detect: $injected" && exit 1; }
done

found=$(for header; do find_leaks "$header"; done)
[ -z "$found" ] || { echo "$found" && echo "leaks: FAILED" && exit 1; }
echo "leaks: passed"
