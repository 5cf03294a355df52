#!/bin/sh
# Runs a build's image of size.c, and prints the flash that it adds to empty.c and the stack that it took.
# Usage: QEMU=... size.sh BUILD
set -eu
directory=build/arm/$1
flash() { arm-none-eabi-size "$1" | awk 'NR == 2 { print $1 + $2 }'; }
fail() { echo "$directory/size.elf: FAILED: $1" && exit 1; }

tests/targets/symbols.sh "$directory/nnk.o"
if arm-none-eabi-nm "$directory/size.elf" | grep __aeabi_d; then fail "it does double arithmetic"; fi
stacks=$(timeout 60 $QEMU -kernel "$directory/size.elf" 2>&1) || fail "status $?"
added=$(($(flash "$directory/size.elf") - $(flash "$directory/empty.elf")))
printf '%s: %d bytes of flash; stack of %d bytes now, %d recording and %d replaying\n' "$1" $added $stacks
[ "$1" != cortex-m4/gcc/O2/least ] || [ $added -le 23100 ] || fail "that is more flash than CMSIS-NN's 23,100 bytes"
