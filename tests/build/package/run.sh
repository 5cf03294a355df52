#!/usr/bin/env bash
# Builds a release of the working tree in a temporary directory, and uses it in each documented way. Run it from the
# project's root. Every path contains a space, to test quoting.
set -eEuo pipefail
root=$PWD work_directory=$(mktemp -d "${TMPDIR:-/tmp}/nnk package.XXXXXX")
trap 'rm -rf "$work_directory"' EXIT
trap 'echo "package: FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR
cd "$work_directory"

# The settings of the calling make, git hook or user must not affect the commands below.
unset MAKEFLAGS MAKELEVEL DESTDIR PREFIX "${!GIT_@}"
export GIT_CONFIG_GLOBAL=/dev/null CFLAGS='-O0 -DNNK_NO_SIMD'

version=$(sed -n 's/^#define NNK_VERSION "\(.*\)"/\1/p' "$root/src/api/linkage.h")
release=$work_directory/nnk-$version prefix=$work_directory/"moved prefix"

list_files() { (cd "$1" && find . -type f -printf '%P %m\n' | LC_ALL=C sort); }
check_output() { test "$("$1")" = "$version 0 5"; }

# configure and build_and_run also fail on a CMake warning.
configure() {
    cmake -S user -B "$@" >configure.log 2>warnings.log && ! grep -q ^CMake warnings.log && return
    cat warnings.log >&2
    return 1
}
build_and_run() {
    configure "$@"
    cmake --build "$1" >/dev/null
    check_output "$1/user"
}

check_versions() {
    grep -qxF "version = \"$version\"" "$root/extras/pyproject.toml"
    test "$(grep -m1 '^## [0-9]' "$root/CHANGELOG.md")" = "## $version"
}

# Commits the working tree to a new repository, so that uncommitted and new files are tested, with or without a
# checkout.
commit_working_tree() {
    git init -q -b release repository
    git -C repository --work-tree="$root" add --all
    git -C repository -c user.name=test -c user.email= commit -q -m Release
    git -C repository checkout -q .
}

check_tarball() {
    make -s -C repository dist
    cp "repository/nnk-$version.tar.gz" clean.tar.gz
    touch repository/nnk.h
    make -s -C repository dist
    cmp "repository/nnk-$version.tar.gz" clean.tar.gz

    echo changed >>repository/README.md
    rm repository/ruff.toml
    touch repository/untracked
    make -s -C repository dist
    tar -xf "repository/nnk-$version.tar.gz"
    cmp repository/README.md "$release/README.md"
    diff <(git -C repository ls-files | grep -vx ruff.toml) <(list_files "$release" | cut -d' ' -f1)
}

# Without optimization, all of `make test` would take minutes, so this runs only two tests that read data files.
check_demo_and_tests() {
    make -s -C "$release" demo | grep '^Accuracy' >/dev/null
    make -s -C "$release" build/test
    env -C "$release" build/test --effort 1 golden_vectors tflite_micro_vectors
}

check_installation() {
    make -s -C "$release" install PREFIX=\~/nnk 2>rejected.log || true
    grep -qF 'left the ~' rejected.log
    (umask 077 && make -s -C "$release" install DESTDIR="$work_directory/stage" PREFIX="/nnk's prefix")
    mv "stage/nnk's prefix" "$prefix"
    diff <(list_files "$prefix") - <<END
include/nnk.h 644
include/nnk_avx.h 644
include/nnk_neon.h 644
include/nnk_opencl.h 644
share/cps/nnk.cps 644
share/pkgconfig/nnk.pc 644
END
    cmake -S "$release" -B standalone >/dev/null
    cmake --install standalone --prefix "$work_directory/by cmake" >/dev/null
    diff -r "$prefix" "by cmake"
    cmake -S "$release" -B "$release" &>/dev/null || true
    cmp "$release/Makefile" "$root/Makefile"
}

# pkg-config escapes spaces for a shell to read, as in a makefile's recipe.
check_pkg_config() {
    local -x PKG_CONFIG_PATH=$prefix/share/pkgconfig
    pkg-config --exact-version="$version" nnk
    eval "cc $CFLAGS -DNNK_IMPLEMENTATION $(pkg-config --cflags nnk) user/main.c -ldl"
    check_output ./a.out
}

check_find_package() {
    local request
    build_and_run found -DCMAKE_PREFIX_PATH="$prefix" -DREQUEST="${version%.*}"
    grep -qxF "nnk_DIR:PATH=$prefix/share/cps" found/CMakeCache.txt
    for request in "$version;EXACT" "0.1...$version" "$version...<99"; do
        configure found -Dnnk_DIR="$prefix/share/cps" -DREQUEST="$request"
    done
    for request in 99 "$version.1" "0.0.1;EXACT" "0...<$version"; do
        configure found -Dnnk_DIR="$prefix/share/cps" -DREQUEST="$request" 2>/dev/null || true
        grep -qF "version: $version" warnings.log
    done
}

check_fetch_content() { build_and_run fetched -DREPOSITORY="file://$work_directory/repository"; }

check_add_subdirectory() {
    build_and_run added -DNNK_DIRECTORY="$release"
    sed -E '/^-- (The C|Detecting C|Check for working C|Configuring|Generating|Build files)/d' configure.log |
        diff /dev/null -
    cmake --install added --prefix "$work_directory/parent" >/dev/null
    test "$(ls parent)" = layers.cmake
}

check_uninstall() {
    touch "$prefix/include/other.h"
    make -s -C "$release" uninstall PREFIX="$prefix"
    test "$(find "$prefix" -type f -o -name nnk)" = "$prefix/include/other.h"
}

cp -r "$root/tests/build/package" user
for step in check_versions commit_working_tree check_tarball check_demo_and_tests check_installation \
    check_pkg_config check_find_package check_fetch_content check_add_subdirectory check_uninstall; do
    $step
done
echo "package: passed"
