#include "storage.h"

#include <stdlib.h>

#include "harness/random.h"

enum { MAX_BLOCK_BYTES = 1 << 16, MAX_PRODUCTS = 1 << 17 };

static size_t get_tensor_bytes(const fuzz_call *call, int index) {
    const nnk_shape shape = call->tensors[index].shape;
    const size_t contiguous_bytes = call->is_passed[index] ? nnk_bytes(shape) : 0;
    if (index != X || call->arguments.params.op != OP_CONVERT || !call->arguments.row_pitch ||
        call->arguments.omits_options || !contiguous_bytes || contiguous_bytes > MAX_BLOCK_BYTES)
        return contiguous_bytes;
    const size_t row_count = (size_t)shape.n * (size_t)shape.h;
    return row_count > 1 && call->arguments.row_pitch > MAX_BLOCK_BYTES
               ? SIZE_MAX
               : (row_count - 1) * call->arguments.row_pitch + contiguous_bytes / row_count;
}

static double get_minimum(double a, double b) { return a < b ? a : b; }

/* Estimates the products or comparisons per output. The padding of a window must cost no time. */
static double estimate_reduction_size(const fuzz_call *call) {
    const nnk_shape x = call->tensors[X].shape;
    const nnk_shape w = call->tensors[W].shape;
    return call->is_passed[W]
               ? (double)w.h * w.w * w.c
               : get_minimum(call->arguments.params.k.h, x.h) * get_minimum(call->arguments.params.k.w, x.w);
}

static void fill_block(unsigned char *block, size_t bytes, nnk_type type, rng *r, bool has_arbitrary_bits) {
    const bool has_32_bit_values = !has_arbitrary_bits && (type == NNK_F32 || type == NNK_I32);
    for (size_t i = 0; i < bytes; i += 8) {
        uint64_t bits = random_bits(r);
        if (has_32_bit_values && type == NNK_I32)
            bits &= 0x0000000300000003u; /* Valid labels, or a bias that cannot overflow. */
        if (has_32_bit_values && type == NNK_F32) bits = (bits & 0x81ff000081ff0000u) | 0x3e0000003e000000u;
        if (!has_arbitrary_bits && type == NNK_F16) bits = (bits & 0x8fff8fff8fff8fffu) | 0x3000300030003000u;
        memcpy(block + i, &bits, bytes - i < 8 ? bytes - i : 8);
    }
}

static size_t count_filter_scales(const fuzz_call *call) {
    const nnk_shape w = call->tensors[W].shape;
    const int64_t groups =
        call->arguments.params.groups > 1 && !call->arguments.omits_options ? call->arguments.params.groups : 1;
    const int64_t channel_count = call->arguments.params.op == OP_CONV_TRANSPOSE ? w.c * groups : w.n;
    return channel_count < 0 ? 0 : channel_count > MAX_BLOCK_BYTES ? MAX_BLOCK_BYTES + 1 : (size_t)channel_count;
}

static void fill_scales(generator *g, const storage *store, size_t channel_count) {
    const float scale = choose_one_in(g, 4) ? choose_special_float(g) : 0.01f;
    const float other_scale = choose_one_in(g, 4) ? choose_special_float(g) : 0.5f;
    nnk_multiplier multiplier =
        nnk_multiplier_of(other_scale, scale, choose_one_in(g, 4) ? choose_special_float(g) : 1);
    if (choose_one_in(g, 4)) mutate_word(g, &multiplier, sizeof multiplier);
    for (size_t i = 0; i < channel_count; i++) {
        ((float *)store->blocks[SCALES_BLOCK])[i] = i % 2 ? other_scale : scale;
        ((nnk_multiplier *)store->blocks[MULTIPLIERS_BLOCK])[i] = multiplier;
    }
}

bool allocate_storage(generator *g, storage *store, fuzz_call *call, const fuzz_call *measured) {
    const size_t channel_count = call->has_scales || call->has_multipliers ? count_filter_scales(call) : 0;
    *store =
        (storage){.sizes = {[SCALES_BLOCK] = channel_count * sizeof(float), channel_count * sizeof(nnk_multiplier)}};
    if (channel_count > MAX_BLOCK_BYTES) return false;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        store->sizes[i] = call->tensors[i].capacity = get_tensor_bytes(measured, i);
        if (store->sizes[i] > MAX_BLOCK_BYTES) return false;
        if ((i == X || i == B || i == Y || i == DY || i == DX) &&
            (double)store->sizes[i] * estimate_reduction_size(call) > 4.0 * MAX_PRODUCTS)
            return false;
    }

    /* One tensor may move into the block of another, or to an offset in its own. */
    const bool has_overlap = choose_one_in(g, 4);
    const bool has_arbitrary_bits = choose_one_in(g, 4);
    const int moved_index = choose_one_in(g, 2) ? choose_passed_operand(g, call) : call->aliased_output;
    const int target_index = choose_one_in(g, 2) ? choose_passed_operand(g, call) : call->aliased_input;
    const size_t offset = choose_one_in(g, 2) ? (size_t)choose_int(g, 1, 8) : 0;
    if (has_overlap && store->sizes[target_index] < offset + store->sizes[moved_index])
        store->sizes[target_index] = offset + store->sizes[moved_index];
    store->has_defined_results = !has_overlap && !has_arbitrary_bits;

    rng r = {(uint64_t)choose_int(g, 0, 255)};
    for (int i = 0; i < BLOCK_COUNT; i++) store->blocks[i] = malloc(store->sizes[i] ? store->sizes[i] : 1);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        fill_block(store->blocks[i], store->sizes[i], measured->tensors[i].shape.type, &r, has_arbitrary_bits);
        call->tensors[i].data = store->blocks[i];
    }
    fill_scales(g, store, channel_count);
    if (call->has_scales) call->tensors[W].quantization.scales = (const float *)store->blocks[SCALES_BLOCK];
    if (call->has_multipliers)
        call->tensors[W].quantization.multipliers = (const nnk_multiplier *)store->blocks[MULTIPLIERS_BLOCK];
    if (has_overlap) call->tensors[moved_index].data = store->blocks[target_index] + offset;
    if (choose_one_in(g, 32)) call->tensors[moved_index].data = nullptr;
    if (choose_one_in(g, 32)) call->tensors[moved_index].capacity /= 2;
    return true;
}

void free_storage(storage *store) {
    for (int i = 0; i < BLOCK_COUNT; i++) free(store->blocks[i]);
}

/* The hash function is FNV-1a on 64-bit words. */
uint64_t hash_blocks(const storage *store, uint32_t block_mask) {
    uint64_t hash = 0xCBF29CE484222325u;
    for (int block = 0; block < BLOCK_COUNT; block++) {
        const size_t bytes = block_mask >> block & 1 ? store->sizes[block] : 0;
        for (size_t i = 0; i < bytes; i += 8) {
            uint64_t word = 0;
            if (bytes - i >= 8)
                memcpy(&word, store->blocks[block] + i, 8);
            else
                memcpy(&word, store->blocks[block] + i, bytes - i);
            hash = (hash ^ word ^ word >> 32) * 0x100000001B3u;
        }
    }
    return hash;
}
