#!/bin/sh
# Prints a directory with the unpacked data set: SOURCE if no file there is gzipped, or else DESTINATION, after
# unpacking into it. Usage: unpack.sh SOURCE DESTINATION
set -eu
source=$1
destination=$2

if ! ls "$source"/*-ubyte.gz >/dev/null 2>&1; then
    echo "$source"
    exit
fi

mkdir -p "$destination"
for name in train-images-idx3-ubyte train-labels-idx1-ubyte t10k-images-idx3-ubyte t10k-labels-idx1-ubyte; do
    file=$source/$name
    [ -e "$file" ] || file=$file.gz
    if ! gzip -dcf "$file" >"$destination/$name.part"; then # -f copies a file that is already unpacked
        echo "$file is missing or damaged. Download it again from https://github.com/zalandoresearch/fashion-mnist" >&2
        exit 1
    fi
    mv "$destination/$name.part" "$destination/$name"
done
echo "$destination"
