#include "guard.h"

#include <string.h>

#include "harness/buffer.h"

enum { MAX_BUFFER_COUNT = 12, CANARY_BYTES = 16 };

/* The region of each buffer includes its canaries. */
static buffer buffers[MAX_BUFFER_COUNT];
static int buffer_count;

#if __ARM_ARCH_ISA_THUMB == 1 || __ARM_ARCH_PROFILE == 'A' /* Without an MPU, the buffers are consecutive. */

/* A micro:bit has 6.5 KB free besides the test vector, the arguments and the stack. */
static unsigned char arena[__ARM_ARCH_PROFILE == 'A' ? 2048 << 10 : 6656] __attribute__((aligned(8)));

void init_guards(void) {}

static buffer place_buffer(size_t size, size_t element_size, rng *r) {
    const buffer *last = buffer_count ? &buffers[buffer_count - 1] : NULL;
    const size_t start = last ? (size_t)(last->region - arena) + last->region_size : 0;
    const size_t leading_bytes = -start % 8 + CANARY_BYTES + (one_in(r, 2) ? element_size * random_int(r, 1, 3) : 0);
    const size_t total_bytes = leading_bytes + size + CANARY_BYTES;
    if (start + total_bytes > sizeof arena) return (buffer){0};
    return (buffer){arena + start + leading_bytes, size, arena + start, total_bytes, false};
}

#else               /* Each buffer has a slot, and a guard follows each of the first eight. */

enum { GUARD_COUNT = 8, GUARD_LOG2 = 12, GUARD_BYTES = 1 << GUARD_LOG2, SLOT_BYTES = 320 << 10 };

static struct {
    unsigned char storage[SLOT_BYTES], guard[GUARD_BYTES];
} slots[MAX_BUFFER_COUNT] __attribute__((aligned(GUARD_BYTES)));

static volatile struct {
    uint32_t type, ctrl, rnr, rbar, rasr_or_rlar; /* Armv7-M has RASR, and Armv8-M has RLAR. */
} *const mpu = (void *)0xE000ED90;

/* With PRIVDEFENA, addresses outside all MPU regions use the default memory map. */
enum { ENABLE = 1, PRIVDEFENA = 4 };

/* `size_or_limit` is the SIZE field of RASR, or the LIMIT field of RLAR, at its bit position. */
static void set_region(int number, const void *base, uint32_t size_or_limit) {
    mpu->rnr = number; /* NOLINT(*.FixedAddressDereference): a register */
    mpu->rbar = (uintptr_t)base;
    mpu->rasr_or_rlar = size_or_limit | ENABLE;
}

void init_guards(void) {
#if __ARM_ARCH >= 8 /* No Armv8-M permission forbids a privileged read, but overlapping MPU regions fault. */
    enum { GRANULE = 32 };
    set_region(GUARD_COUNT, slots, (uintptr_t)(slots + MAX_BUFFER_COUNT) - GRANULE);
    for (int i = 0; i < GUARD_COUNT; i++)
        set_region(i, slots[i].guard, (uintptr_t)slots[i].guard + GUARD_BYTES - GRANULE);
#else
    for (int i = 0; i < GUARD_COUNT; i++) set_region(i, slots[i].guard, (GUARD_LOG2 - 1) << 1);
#endif
    mpu->ctrl = ENABLE | PRIVDEFENA;
    __asm__ volatile("dsb; isb" : : : "memory");
}

static buffer place_buffer(size_t size, size_t element_size, rng *r) {
    unsigned char *const storage = slots[buffer_count].storage;
    const size_t leading_bytes = one_in(r, 2) ? element_size * random_int(r, 1, 3) : 0;
    const size_t total_bytes = size + CANARY_BYTES;
    if (leading_bytes + total_bytes > SLOT_BYTES) return (buffer){0};
    if (one_in(r, 2))
        return (buffer){storage + SLOT_BYTES - size, size, storage + SLOT_BYTES - total_bytes, total_bytes, true};
    return (buffer){storage + leading_bytes, size, storage, leading_bytes + total_bytes, true};
}

#endif

void *allocate_guarded(size_t size, size_t element_size, rng *r) {
    const buffer b = buffer_count < MAX_BUFFER_COUNT ? place_buffer(size, element_size, r) : (buffer){0};
    if (!b.data) return NULL;
    memset(b.region, POISON, b.region_size);
    buffers[buffer_count++] = b;
    return b.data;
}

bool are_canaries_intact(void) {
    for (int i = 0; i < buffer_count; i++)
        if (!are_buffer_margins_intact(&buffers[i])) return false;
    return true;
}

void free_last_guarded(void) { buffer_count--; }
void free_all_guarded(void) { buffer_count = 0; }
