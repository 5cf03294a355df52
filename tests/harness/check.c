/* build/check [--finite] [--once] FILE...: verifies the cases in files. A case with `given` and `want` lines is a
 * golden vector, and the others run on random data. */
#include "verify.h"

#include <string.h>

int main(int argc, char **argv) {
    test_counts cases = {0};
    char **path = argv + (argc > 0);
    for (; *path; path++) {
        if (strcmp(*path, "--finite") == 0)
            verify_finite_only = true;
        else if (strcmp(*path, "--once") == 0)
            verify_single_run = true;
        else
            break;
    }
    if (!*path || ((*path)[0] == '-' && (*path)[1])) {
        fprintf(
            stderr,
            "usage: %s [--finite] [--once] FILE...\n'-' is the standard input. tests/README.md gives the notation.\n",
            argv[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    for (; *path; path++) verify_file(*path, &cases);
    return print_test_counts(cases);
}
