#!/bin/sh
# Checks the trainer's messages on small files that it generates, and one epoch on the real data if that is installed.
# Usage: test_train.sh TRAIN DEMO DATASET_DIRECTORY
set -u
train=$1 demo=$2 dataset=$3 source_directory=$(dirname "$0")
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
data=$scratch/data weights=$scratch/out/weights.bin log=$scratch/log
images=$data/train-images-idx3-ubyte labels=$data/train-labels-idx1-ubyte
passed=0 failed=0

write_bytes() { for byte; do printf "\\$(printf %o "$byte")"; done; }
write_uint32() { for value; do write_bytes $((value >> 24)) $((value >> 16 & 255)) $((value >> 8 & 255)) $((value & 255)); done; }
write_idx_images() { write_uint32 2051 "$1" 28 28 && head -c $(($1 * 784)) "$source_directory/data/images.bin"; }
write_idx_labels() { write_uint32 2049 $# && write_bytes "$@"; }

# Creates three valid images in each split, and an old weights file.
reset_files() {
    rm -rf "$data" "$scratch/out"
    mkdir "$data" "$scratch/out"
    for split in train t10k; do
        write_idx_images 3 >"$data/$split-images-idx3-ubyte"
        write_idx_labels 9 2 1 >"$data/$split-labels-idx1-ubyte"
    done
    echo old >"$weights"
}

# run_test NAME COMMAND...
run_test() {
    name=$1
    shift
    if "$@"; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAILED: $name" && cat "$log"
    fi
    reset_files
}

log_contains() { grep -qF -- "$1" "$log"; }
has_no_temporary_file() { [ "$(ls "$scratch/out")" = weights.bin ]; }

# expect_failure CAUSE ADVICE COMMAND...: expects status 1, both texts in the output, and unchanged weights.
expect_failure() {
    cause=$1 advice=$2
    shift 2
    "$@" >"$log" 2>&1
    [ $? -eq 1 ] && log_contains "$cause" && log_contains "$advice" && [ "$(cat "$weights")" = old ] && has_no_temporary_file
}

expect_rejection() { run_test "$1" expect_failure "$1" "${2:-Download and unpack}" "$train" "$data" "$weights"; }

train_on_full_disk() (
    trap '' XFSZ
    ulimit -f 8
    "$train" "$data" "$weights" 1
)

learns_three_images() {
    "$train" "$data" "$weights" 30 >"$log" 2>&1 && log_contains "3 of 3 test images" && has_no_temporary_file &&
        [ "$(grep -c ^Epoch "$log")" -eq 30 ] && ! log_contains "$(printf '\r')"
}

get_weights_checksum() { "$train" "$data" "$weights" 2 "$1" >"$log" 2>&1 && cksum <"$weights"; }

seed_decides_weights() {
    first=$(get_weights_checksum 7) && again=$(get_weights_checksum 7) && other=$(get_weights_checksum 8) &&
        [ "$first" = "$again" ] && [ "$first" != "$other" ]
}

unpack() { sh "$source_directory/unpack.sh" "$1" "$scratch/unpacked"; }
trains_after_unpacking() { "$train" "$(unpack "$1")" "$weights" 1 >"$log" 2>&1; }
accuracy_reaches() { [ "$(sed -n 's/^Accuracy: \([0-9]*\).*/\1/p' "$log")" -ge "$1" ]; }

# The demo shares no model code with the trainer, so this shows that they agree on the network and its file.
learns_real_data() {
    trains_after_unpacking "$dataset" && accuracy_reaches 86 || return
    cp "$source_directory/data/images.bin" "$source_directory/data/labels.bin" "$scratch/out"
    "$demo" "$scratch/out" >"$log" 2>&1
    accuracy_reaches 78
}

reset_files
rm "$images" && expect_rejection "train-images-idx3-ubyte: No such file" "Install Debian's dataset-fashion-mnist"
rm "$data"/t10k-labels* && expect_rejection "t10k-labels-idx1-ubyte: No such file" "make train DATASET="
gzip "$images" && expect_rejection "ubyte.gz: the file is gzipped" "gunzip"
write_idx_images 3 | gzip >"$images" && expect_rejection "ubyte: the file is gzipped" "Add .gz to its name"
: >"$images" && expect_rejection "truncated within its header"
write_uint32 2051 3 28 >"$images" && expect_rejection "truncated within its header"
write_idx_images 3 | head -c 2000 >"$images" && expect_rejection "truncated after 2 of its 3 images"
write_idx_labels 9 2 1 | head -c 9 >"$labels" && expect_rejection "truncated after 1 of its 3 labels"
write_bytes 0 >>"$images" && expect_rejection "extra bytes after its 3 images"
cp "$labels" "$images" && expect_rejection "holds labels, not images"
cp "$images" "$labels" && expect_rejection "holds images, not labels"
echo "<html>Not found</html>" >"$images" && expect_rejection "not an IDX file of images"
write_uint32 2051 3 32 28 >"$images" && expect_rejection "32 x 28, not 28 x 28"
write_idx_images 0 >"$images" && expect_rejection "counts 0 images"
write_uint32 2051 4294967295 28 28 >"$images" && expect_rejection "counts 4294967295 images"
write_idx_labels 9 2 >"$labels" && expect_rejection "2 labels, but 3 images"
write_idx_labels 9 10 1 >"$labels" && expect_rejection "image 1 has label 10, not 0 to 9"
write_idx_images 3 | gzip | head -c 100 >"$images.gz" && rm "$images" &&
    run_test "a truncated archive" expect_failure "missing or damaged" "Download it again" unpack "$data"

run_test "no arguments" expect_failure Usage EPOCHS "$train"
run_test "no epochs" expect_failure Usage EPOCHS "$train" "$data" "$weights" 0
run_test "a seed that is not a number" expect_failure Usage SEED "$train" "$data" "$weights" 1 x
run_test "weights in a missing directory" expect_failure "cannot write" "Name a file" "$train" "$data" "$scratch/missing/weights.bin"
run_test "a directory as the weights" expect_failure "not a regular file" "Name a file" "$train" "$data" "$scratch/out"
run_test "a write that fails midway" expect_failure "cannot write" "free space" train_on_full_disk

run_test "three images are learned, with one line for each epoch" learns_three_images
run_test "the seed decides the weights" seed_decides_weights
gzip "$images" && run_test "a partly gzipped directory" trains_after_unpacking "$data"
if [ -d "$dataset" ]; then
    run_test "one epoch on Fashion-MNIST" learns_real_data
else
    echo "*** NOT TRAINED ON REAL DATA: $dataset is missing (Debian's dataset-fashion-mnist) ***"
fi

echo "$passed passed, $failed failed"
[ $failed -eq 0 ]
