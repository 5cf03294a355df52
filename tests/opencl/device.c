#include "device.h"

#include <stdlib.h>
#include <string.h>

#include "harness/tensor.h"

nnk_context open_device() {
    const char *name = getenv("OPENCL_DEVICE");
    nnk_context ctx = {};
    if (nnk_opencl_open(&ctx, &(nnk_opencl_options){.device = name ? name : ""}) == NNK_OK) return ctx;
    printf("*** OPENCL NOT TESTED: %s ***\n", ctx.message);
    exit(EXIT_FAILURE);
}

nnk_context make_device_context() {
    static nnk_context shared;
    if (!shared.backend) {
        shared = open_device();
        printf("on %s\n", nnk_opencl_info_of(&shared).name);
    }
    nnk_context ctx = {.backend = shared.backend};
    nnk_opencl_tune(&ctx, 0);
    return ctx;
}

void *copy_to_device(nnk_context *ctx, const void *source, size_t bytes) {
    void *address = nnk_opencl_alloc(ctx, bytes);
    nnk_opencl_write(ctx, address, source, bytes);
    return address;
}

/* ---- Device operands. Each has poisoned margins, which reveal an out-of-bounds read or write. ---- */

enum { MARGIN_BYTES = 64 };

typedef struct device_fixture {
    fixture *fixture;
    nnk_context ctx;
    unsigned char *blocks[MAX_OPERANDS];
    size_t offsets[MAX_OPERANDS];
} device_fixture;

static size_t get_block_size(const device_fixture *device, int operand_index) {
    return device->offsets[operand_index] + device->fixture->operands[operand_index].memory.size + MARGIN_BYTES;
}

void *(*allocate_operand)(nnk_context *ctx, size_t bytes, nnk_type type);

static void allocate_operands(device_fixture *device, rng *r) {
    const bool is_misaligned = !allocate_operand && one_in(r, 4);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const operand *o = &device->fixture->operands[i];
        if (!o->name) continue;
        device->offsets[i] =
            MARGIN_BYTES + (is_misaligned ? (size_t)random_int(r, 0, 1) * get_element_size(o->shape.type) : 0);
        device->blocks[i] = allocate_operand ? allocate_operand(&device->ctx, get_block_size(device, i), o->shape.type)
                                             : nnk_opencl_alloc(&device->ctx, get_block_size(device, i));
    }
}

static void upload_operand(device_fixture *device, int operand_index) {
    const buffer *memory = &device->fixture->operands[operand_index].memory;
    const size_t block_size = get_block_size(device, operand_index);
    unsigned char *block = reallocate(nullptr, block_size);
    memset(block, POISON, block_size);
    memcpy(block + device->offsets[operand_index], memory->data, memory->size);
    nnk_opencl_write(&device->ctx, device->blocks[operand_index], block, block_size);
    free(block);
}

static bool download_output(device_fixture *device) {
    const buffer *y = &device->fixture->operands[Y].memory;
    unsigned char *block = reallocate(nullptr, get_block_size(device, Y));
    const bool has_read = nnk_opencl_read(&device->ctx, block, device->blocks[Y], get_block_size(device, Y)) == NNK_OK;
    const bool are_margins_intact = has_read && is_poison(block, device->offsets[Y]) &&
                                    is_poison(block + device->offsets[Y] + y->size, MARGIN_BYTES);
    if (has_read) memcpy(y->data, block + device->offsets[Y], y->size);
    free(block);
    return are_margins_intact ||
           set_fixture_error(device->fixture, "%s", has_read ? "the kernel wrote outside y" : device->ctx.message);
}

static nnk_status call_on_device(device_fixture *device, nnk_mode mode, const char *kernel) {
    static unsigned char plan[1 << 16];
    nnk_tensor tensors[MAX_OPERANDS];
    (mode == NNK_NOW ? nnk_now : nnk_record)(&device->ctx, plan, sizeof plan);
    reset_outputs(device->fixture);
    if (device->blocks[Y]) upload_operand(device, Y);
    get_fixture_tensors(device->fixture, tensors);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (device->blocks[i]) tensors[i].data = device->blocks[i] + device->offsets[i];
    if (device->fixture->c.in_place)
        tensors[device->fixture->aliased_input].data = tensors[device->fixture->aliased_output].data;
    device->ctx.force_kernel = kernel;
    call_operator_with(device->fixture, &device->ctx, tensors);
    return mode == NNK_RECORD ? nnk_run(&device->ctx, nullptr, 0) : device->ctx.status;
}

/* ---- Verification ---- */

bool should_verify_tuning;
int device_run_count;

static bool check_same_bits(device_fixture *device, nnk_mode mode, const char *kernel, const char *description) {
    const uint64_t expected_hash = hash_outputs(device->fixture);
    call_on_device(device, mode, kernel);
    return download_output(device) &&
           (hash_outputs(device->fixture) == expected_hash ||
            set_fixture_error(device->fixture, "%s gives different bits %s", kernel, description));
}

static bool verify_kernel(device_fixture *device, const char *kernel) {
    if (call_on_device(device, NNK_NOW, kernel) == NNK_ERROR_KERNEL) return true;
    if (!download_output(device) || !compare_outputs(device->fixture, kernel) ||
        !check_same_bits(device, NNK_RECORD, kernel, "in a replay"))
        return false;
    if (!should_verify_tuning) return true;
    nnk_opencl_tune(&device->ctx, 1);
    const bool is_same = check_same_bits(device, NNK_NOW, kernel, "while tuning");
    nnk_opencl_tune(&device->ctx, 0);
    return is_same && check_same_bits(device, NNK_NOW, kernel, "after tuning");
}

static bool is_supported(const test_case *c) {
    const int operators[] = {OP_CONV, OP_DENSE, OP_LOCAL, OP_BATCH_NORM, OP_ACTIVATE, OP_ADD, OP_MAX_POOL, OP_AVG_POOL};
    bool is_listed = false;
    for (int i = 0; i < COUNT(operators); i++) is_listed |= c->op == operators[i];
    return is_listed && (c->type == TYPE_F32 || c->type == TYPE_F16);
}

/* The first token of a case line is its operator, which the error message must contain. */
static bool check_rejected_by_name(device_fixture *device) {
    char line[CASE_LINE_SIZE];
    format_case(&device->fixture->c, line);
    line[strcspn(line, " ")] = 0;
    return (call_on_device(device, NNK_NOW, nullptr) == NNK_ERROR_UNSUPPORTED && strstr(device->ctx.message, line)) ||
           set_fixture_error(device->fixture, "the call was not rejected with a message that names the operator: '%s'",
                             device->ctx.message);
}

static bool verify_every_kernel(device_fixture *device) {
    if (call_on_device(device, NNK_NOW, nullptr))
        return set_fixture_error(device->fixture, "the call was rejected: %s", device->ctx.message);
    const nnk_context default_ctx = device->ctx;
    device_run_count++;
    bool passed = download_output(device) && compare_outputs(device->fixture, default_ctx.kernel);
    for (int i = 0; passed && nnk_kernel_name(&default_ctx, i); i++)
        passed = verify_kernel(device, nnk_kernel_name(&default_ctx, i));
    return passed;
}

bool verify_on_device(fixture *f, rng *r) {
    device_fixture device = {.fixture = f, .ctx = make_device_context()};
    allocate_operands(&device, r);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (device.blocks[i]) upload_operand(&device, i);
    const bool passed = is_supported(&f->c) ? verify_every_kernel(&device) : check_rejected_by_name(&device);
    for (int i = 0; i < MAX_OPERANDS; i++) nnk_opencl_free(&device.ctx, device.blocks[i]);
    return passed;
}
