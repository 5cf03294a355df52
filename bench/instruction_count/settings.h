/* The settings that pack.c writes for count.c before the first test vector. */
#pragma once

typedef struct count_settings {
    char forced_kernel[64]; /* empty lets nnk select the kernel */
} count_settings;
