/* The functions of the startup code in start.c. */
#pragma once

#include <stdbool.h>

/* Runs on a hard fault, if the program defines it. Then the program ends with status 100. */
void on_fault(void);

/* Makes every unaligned access fault, or stops that. Only for cores that can make such accesses. */
void set_unaligned_trap(bool is_enabled);

/* Prints a number and a space on QEMU's standard error, for a program that is not to link stdio. */
void print_number(unsigned number);
