/* The board support that the firmware needs. */
#pragma once

#include <stddef.h>

/* Writes to the debugger's console, which is QEMU's standard error. */
void print_text(const char *text);

/* The RAM figure is the static data without the stack. The stack figure is the peak since reset. */
size_t get_flash_bytes(void);
size_t get_ram_bytes(void);
size_t get_peak_stack_bytes(void);
