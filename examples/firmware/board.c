/* Starts a Cortex-M, runs main(), and passes its output and exit status to QEMU or a debugger by semihosting. */
#include "board.h"

#include <stdint.h>

/* From cortex-m.ld. */
extern uint32_t flash_start[], flash_end[], data_in_flash[], data_start[], data_end[], bss_end[], stack_top[];

int main(void);
void reset(void);

enum { SYS_WRITE0 = 0x04, SYS_EXIT_EXTENDED = 0x20, APPLICATION_EXIT = 0x20026 };
enum { STACK_PAINT = 0x5AC3A53C };

static void call_semihosting(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

void print_text(const char *text) { call_semihosting(SYS_WRITE0, text); }

static void exit_program(int status) {
    const uint32_t block[2] = {APPLICATION_EXIT, (uint32_t)status};
    for (;;) call_semihosting(SYS_EXIT_EXTENDED, block);
}

static size_t count_bytes_between(const void *start, const void *end) { return (uintptr_t)end - (uintptr_t)start; }

size_t get_flash_bytes(void) { return count_bytes_between(flash_start, flash_end); }
size_t get_ram_bytes(void) { return count_bytes_between(data_start, bss_end); }

size_t get_peak_stack_bytes(void) {
    const uint32_t *word = bss_end;
    while (*word == STACK_PAINT) word++;
    return count_bytes_between(word, stack_top);
}

/* The words are volatile so that the loop cannot become a call, whose frame it would overwrite. */
static void paint_stack(void) {
    uint32_t *stack_pointer;
    __asm__ volatile("mov %0, sp" : "=r"(stack_pointer));
    for (volatile uint32_t *word = bss_end; word != stack_pointer; word++) *word = STACK_PAINT;
}

void reset(void) {
#ifdef __ARM_FP /* the FPU, and Helium with it, is off after reset */
    volatile uint32_t *const coprocessor_access = (volatile uint32_t *)0xE000ED88;
    *coprocessor_access |= 0xFU << 20;
    __asm__ volatile("dsb; isb" : : : "memory");
#endif
    const uint32_t *source = data_in_flash;
    for (uint32_t *destination = data_start; destination != data_end; destination++) *destination = *source++;
    for (uint32_t *destination = data_end; destination != bss_end; destination++) *destination = 0;
    paint_stack();
    exit_program(main());
}

static void handle_fault(void) {
    print_text("The core faulted.\n");
    exit_program(1);
}

/* Other faults escalate to the hard fault, since nothing enables them. */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void);
    void (*non_maskable_interrupt)(void);
    void (*hard_fault)(void);
} vectors = {stack_top, reset, handle_fault, handle_fault};
