#include "dataset.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An IDX file has a header of big-endian 32-bit integers, followed by the bytes of its items. The header holds a
 * magic number, the item count, and for images their height and width. */
enum { LABELS_MAGIC = 0x801, IMAGES_MAGIC = 0x803, GZIP_MAGIC = 0x1f8b, MAX_ITEMS = 1000000 };

static const char install_advice[] =
    "Install Debian's dataset-fashion-mnist, or download the four files from\n"
    "https://github.com/zalandoresearch/fashion-mnist and run `make train DATASET=DIRECTORY`.";
static const char unpack_advice[] =
    "Unpack it with gunzip, or run `make train DATASET=DIRECTORY`, which unpacks a copy.";
static const char download_advice[] = "Download and unpack Fashion-MNIST again, keeping the names of its files.";

[[noreturn, gnu::format(printf, 3, 4)]]
static void exit_with_error(const char *path, const char *advice, const char *reason, ...) {
    va_list arguments;
    va_start(arguments, reason);
    fprintf(stderr, "%s: ", path);
    vfprintf(stderr, reason, arguments); /* NOLINT(*.VAList): clang 22 does not know C23's va_start */
    fprintf(stderr, "\n%s\n", advice);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static void *allocate(const char *path, size_t size) {
    void *memory = malloc(size); /* NOLINT(*.TaintedAlloc): the size comes from the file's header */
    if (!memory) exit_with_error(path, "Free some memory, or train on fewer images.", "no memory for %zu bytes", size);
    return memory;
}

static FILE *open_unpacked(const char *path) {
    FILE *file = fopen(path, "rb");
    if (file) return file;

    const int error = errno;
    char gzip_path[FILENAME_MAX + sizeof ".gz"];
    snprintf(gzip_path, sizeof gzip_path, "%s.gz", path);
    if (error == ENOENT && fopen(gzip_path, "rb")) exit_with_error(gzip_path, unpack_advice, "the file is gzipped");
    exit_with_error(path, install_advice, "%s", strerror(error));
    return nullptr;
}

static unsigned long read_uint32(FILE *file, const char *path) {
    unsigned char bytes[4] = {};
    if (fread(bytes, sizeof bytes, 1, file) != 1)
        exit_with_error(path, download_advice, "%s",
                        ferror(file) ? strerror(errno) : "the file is truncated within its header");
    return (unsigned long)bytes[0] << 24 | (unsigned long)bytes[1] << 16 | (unsigned long)bytes[2] << 8 | bytes[3];
}

static const char *get_item_name(unsigned long magic) { return magic == IMAGES_MAGIC ? "images" : "labels"; }

static int read_header(FILE *file, const char *path, unsigned long expected_magic) {
    const char *item_name = get_item_name(expected_magic);
    const unsigned long magic = read_uint32(file, path);
    if (magic >> 16 == GZIP_MAGIC)
        exit_with_error(path, "Add .gz to its name, and unpack it with gunzip.", "the file is gzipped");
    if (magic != IMAGES_MAGIC && magic != LABELS_MAGIC)
        exit_with_error(path, download_advice, "this is not an IDX file of %s", item_name);
    if (magic != expected_magic)
        exit_with_error(path, download_advice, "the file holds %s, not %s", get_item_name(magic), item_name);

    const unsigned long count = read_uint32(file, path);
    if (count < 1 || count > MAX_ITEMS)
        exit_with_error(path, download_advice, "the header counts %lu %s, not 1 to %d", count, item_name, MAX_ITEMS);
    if (magic == IMAGES_MAGIC) {
        const unsigned long height = read_uint32(file, path);
        const unsigned long width = read_uint32(file, path);
        if (height != IMAGE_SIZE || width != IMAGE_SIZE)
            exit_with_error(path, download_advice, "the images are %lu x %lu, not %d x %d", height, width, IMAGE_SIZE,
                            IMAGE_SIZE);
    }
    return (int)count;
}

static unsigned char *read_idx(const char *path, unsigned long magic, int *count) {
    FILE *file = open_unpacked(path);
    *count = read_header(file, path, magic);
    const size_t item_bytes = magic == IMAGES_MAGIC ? PIXEL_COUNT : 1;
    unsigned char *items = allocate(path, *count * item_bytes);

    const int items_read = (int)fread(items, item_bytes, (size_t)*count, file);
    if (ferror(file)) exit_with_error(path, download_advice, "%s", strerror(errno));
    if (items_read < *count)
        exit_with_error(path, download_advice, "the file is truncated after %d of its %d %s", items_read, *count,
                        get_item_name(magic));
    if (fgetc(file) != EOF)
        exit_with_error(path, download_advice, "the file has extra bytes after its %d %s", *count,
                        get_item_name(magic));
    fclose(file);
    return items;
}

dataset load_dataset(const char *directory, const char *split) {
    char images_path[FILENAME_MAX];
    char labels_path[FILENAME_MAX];
    snprintf(images_path, sizeof images_path, "%s/%s-images-idx3-ubyte", directory, split);
    snprintf(labels_path, sizeof labels_path, "%s/%s-labels-idx1-ubyte", directory, split);

    dataset data;
    int label_count;
    data.pixels = read_idx(images_path, IMAGES_MAGIC, &data.count);
    data.labels = read_idx(labels_path, LABELS_MAGIC, &label_count);
    if (label_count != data.count)
        exit_with_error(labels_path, download_advice, "%d labels, but %d images in %s", label_count, data.count,
                        images_path);

    data.order = allocate(images_path, data.count * sizeof *data.order);
    for (int i = 0; i < data.count; i++) {
        if (data.labels[i] >= CLASS_COUNT)
            exit_with_error(labels_path, download_advice, "image %d has label %d, not 0 to %d", i, data.labels[i],
                            CLASS_COUNT - 1);
        data.order[i] = i;
    }
    return data;
}

void free_dataset(dataset *data) {
    free(data->pixels);
    free(data->labels);
    free(data->order);
}

/* Knuth's 64-bit congruential generator. Unlike rand(), it gives the same numbers with every C library. */
static int generate_random_index(int limit, uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int)((*state >> 32) * (uint64_t)limit >> 32);
}

void shuffle_dataset(dataset *data, uint64_t *random_state) {
    for (int i = data->count - 1; i > 0; i--) {
        const int swap_index = generate_random_index(i + 1, random_state);
        const int image = data->order[swap_index];
        data->order[swap_index] = data->order[i];
        data->order[i] = image;
    }
}

/* With `restrict`, compilers vectorize this at -O2. */
static void scale_pixels(const unsigned char *restrict bytes, float *restrict image) {
    for (int i = 0; i < PIXEL_COUNT; i++) image[i] = (float)bytes[i] / 255;
}

void copy_batch(const dataset *data, int first, int count, float (*images)[PIXEL_COUNT], int32_t *labels) {
    for (int i = 0; i < count; i++) {
        const size_t image = (size_t)data->order[(first + i) % data->count];
        scale_pixels(data->pixels + image * PIXEL_COUNT, images[i]);
        labels[i] = data->labels[image];
    }
}
