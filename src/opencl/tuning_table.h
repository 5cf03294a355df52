#pragma once

#include "opencl/api.h"
#include "opencl/state.h"

/* ---- Saving and loading the tuning table ------------------------------------------------------------------------
 *
 * A table consists of little-endian 64-bit integers. Users keep tables, so this format must never change:
 *
 *     [identity of the device and its driver] [key][group size]... [hash of all preceding bytes]
 *
 * The entries are in ascending order of key.
 */

enum {
    NNK__CL_U64_BYTES = 8,
    NNK__CL_TABLE_ENTRY_BYTES = 2 * NNK__CL_U64_BYTES,
    NNK__CL_EMPTY_TABLE_BYTES = 2 * NNK__CL_U64_BYTES
};

/* Returns the address after the value. */
static unsigned char *nnk__cl_write_u64(unsigned char *bytes, uint64_t value) {
    for (int i = 0; i < NNK__CL_U64_BYTES; i++) bytes[i] = (unsigned char)(value >> 8 * i);
    return bytes + NNK__CL_U64_BYTES;
}

static uint64_t nnk__cl_read_u64(const unsigned char *bytes) {
    uint64_t value = 0;
    for (int i = 0; i < NNK__CL_U64_BYTES; i++) value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

/* Returns the hash that must end the table of `size` bytes. */
static uint64_t nnk__cl_hash_table(const void *table, size_t size) {
    return nnk__cl_hash_bytes(NNK__CL_EMPTY_HASH, table, size - NNK__CL_U64_BYTES);
}

NNK_API size_t nnk_opencl_save_tuning(nnk_context *ctx, void *table, size_t capacity) {
    const nnk__cl_state *cl = nnk__cl_begin_call(ctx, "opencl_save_tuning");
    if (!cl) return 0;
    if (!table && capacity) return NNK__FAIL(ctx, NNK_ERROR_NULL, "table is null, but capacity is %z", capacity);
    const size_t size = NNK__CL_EMPTY_TABLE_BYTES + NNK__CL_TABLE_ENTRY_BYTES * cl->tunings.count;
    if (!table || capacity < size) return size;

    unsigned char *cursor = nnk__cl_write_u64((unsigned char *)table, cl->identity);
    for (size_t i = 0; i < cl->tunings.count; i++) {
        cursor = nnk__cl_write_u64(cursor, cl->tunings.entries[i].key);
        cursor = nnk__cl_write_u64(cursor, cl->tunings.entries[i].size);
    }
    nnk__cl_write_u64(cursor, nnk__cl_hash_table(table, size));
    return size;
}

NNK_API size_t nnk_opencl_load_tuning(nnk_context *ctx, const void *table, size_t size) {
    nnk__cl_state *cl = nnk__cl_begin_call(ctx, "opencl_load_tuning");
    if (!cl) return 0;
    if (!table && size) return NNK__FAIL(ctx, NNK_ERROR_NULL, "table is null, but size is %z", size);
    if (size < NNK__CL_EMPTY_TABLE_BYTES || (size - NNK__CL_EMPTY_TABLE_BYTES) % NNK__CL_TABLE_ENTRY_BYTES) return 0;
    const unsigned char *bytes = (const unsigned char *)table;
    if (nnk__cl_read_u64(bytes) != cl->identity ||
        nnk__cl_read_u64(bytes + size - NNK__CL_U64_BYTES) != nnk__cl_hash_table(table, size))
        return 0;

    const size_t entry_count = (size - NNK__CL_EMPTY_TABLE_BYTES) / NNK__CL_TABLE_ENTRY_BYTES;
    for (size_t i = 0; i < entry_count; i++) {
        const unsigned char *entry = bytes + NNK__CL_U64_BYTES + i * NNK__CL_TABLE_ENTRY_BYTES;
        const size_t group_size = (size_t)nnk__cl_read_u64(entry + NNK__CL_U64_BYTES);
        if (!nnk__cl_put_entry(ctx, &cl->tunings, nnk__cl_read_u64(entry), NULL, group_size)) return 0;
    }
    return entry_count;
}
