/* Bare-metal programs run no exit handlers, so this file wraps main() and writes gcov's counters to the host's
 * COUNTERS_FILE. */
#include <stdio.h>
#include <stdlib.h>

#ifndef COUNTERS_FILE
#define COUNTERS_FILE "nnk.gcda"
#endif

/* As in gcc's <gcov.h>, which other compilers lack. */
struct gcov_info;
void __gcov_info_to_gcda(const struct gcov_info *info, void (*name)(const char *, void *),
                         void (*write)(const void *, unsigned, void *), void *(*allocate)(unsigned, void *),
                         void *user);

extern const struct gcov_info *const __start_counters[]; /* one entry, as only nnk is instrumented */
int __real_main(void);

static void ignore_name(const char *name, void *file) {
    (void)name;
    (void)file;
}

static void write_bytes(const void *bytes, unsigned size, void *file) { fwrite(bytes, 1, size, file); }

static void *allocate(unsigned size, void *file) {
    (void)file;
    return malloc(size);
}

int __wrap_main(void) {
    const int status = __real_main();
    FILE *file = fopen(COUNTERS_FILE, "wb");
    if (!file) return EXIT_FAILURE;
    __gcov_info_to_gcda(__start_counters[0], ignore_name, write_bytes, allocate, file);
    return fclose(file) == 0 ? status : EXIT_FAILURE;
}
