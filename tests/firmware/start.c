/* Startup code for a Cortex-M or a bare-metal Cortex-A. It runs main(), and returns its status to QEMU. */
#include "start.h"

#include <stdint.h>

extern char data_start[], data_end[], data_in_flash[], bss_start[], bss_end[], stack_top[];

int main(void);
void reset(void);
__attribute__((weak)) void on_fault(void);

/* newlib has this if the program uses its semihosted files. */
__attribute__((weak)) void initialise_monitor_handles(void);

enum { FAULT_STATUS = 100 };

enum { SYS_WRITE0 = 0x04, SYS_EXIT_EXTENDED = 0x20, APPLICATION_EXIT = 0x20026 };

static void call_semihosting(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
#if __ARM_ARCH_PROFILE == 'M'
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
#else
    __asm__ volatile("svc 0x123456" : "+r"(r0) : "r"(r1) : "lr", "memory");
#endif
}

static void exit_through_semihosting(int status) {
    const uint32_t block[2] = {APPLICATION_EXIT, (uint32_t)status};
    for (;;) call_semihosting(SYS_EXIT_EXTENDED, block);
}

void print_number(unsigned number) {
    char text[12];
    char *start = text + sizeof text;
    *--start = 0;
    *--start = ' ';
    do *--start = (char)('0' + number % 10);
    while (number /= 10);
    call_semihosting(SYS_WRITE0, start);
}

void set_unaligned_trap(bool is_enabled) {
#if __ARM_ARCH_PROFILE == 'M'
    enum { UNALIGN_TRP = 1 << 3 };
    volatile uint32_t *const control = (volatile uint32_t *)0xE000ED14;
    /* NOLINTNEXTLINE(*.FixedAddressDereference): CCR is a register */
    *control = is_enabled ? *control | UNALIGN_TRP : *control & ~(uint32_t)UNALIGN_TRP;
#else
    enum { SCTLR_A = 1 << 1 };
    uint32_t control;
    __asm__ volatile("mrc p15, 0, %0, c1, c0, 0" : "=r"(control));
    control = is_enabled ? control | SCTLR_A : control & ~(uint32_t)SCTLR_A;
    __asm__ volatile("mcr p15, 0, %0, c1, c0, 0" : : "r"(control));
#endif
    __asm__ volatile("dsb; isb" : : : "memory");
}

__attribute__((used)) static void handle_fault(void) {
#if __ARM_ARCH_ISA_THUMB > 1
    set_unaligned_trap(false);
#endif
    if (on_fault) on_fault();
    exit_through_semihosting(FAULT_STATUS);
}

__attribute__((used)) static void run_program(void) {
#if __ARM_ARCH_PROFILE == 'A' /* CPACR grants access to the FPU, and FPEXC enables it */
    __asm__ volatile("mcr p15, 0, %0, c1, c0, 2\n isb\n vmsr fpexc, %1" : : "r"(0xFu << 20), "r"(1u << 30) : "memory");
#elif defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    volatile uint32_t *const coprocessor_access = (volatile uint32_t *)0xE000ED88;
    *coprocessor_access |= 0xFu << 20;
    __asm__ volatile("dsb; isb" : : : "memory");
#endif
    const char *source = data_in_flash;
    for (char *destination = data_start; destination != data_end; destination++) *destination = *source++;
    for (char *destination = bss_start; destination != bss_end; destination++) *destination = 0;
    if (initialise_monitor_handles) initialise_monitor_handles();
    exit_through_semihosting(main());
}

#if __ARM_ARCH_PROFILE == 'A'
/* The vector table holds instructions: reset, undefined instruction, supervisor call, prefetch abort and data abort.
 * A fault is reported on the interrupted stack, in supervisor mode. */
__attribute__((naked, section(".vectors"))) void reset(void) {
    __asm__("b 1f\n b 2f\n b 2f\n b 2f\n 2: cps #0x13\n bic sp, #7\n b handle_fault\n 1: ldr sp, =stack_top\n b "
            "run_program");
}
#else
#ifdef __PIC__
/* Under -msingle-pic-base, C code expects the static base in its register from the start. */
__attribute__((naked)) void reset(void) { __asm__("ldr r10, =static_base\n b run_program\n .ltorg"); }
#else
void reset(void) { run_program(); }
#endif

/* Other faults escalate to the hard fault, since nothing enables them. */
__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*reset)(void), (*non_maskable_interrupt)(void), (*hard_fault)(void);
} vectors = {stack_top, reset, handle_fault, handle_fault};
#endif
