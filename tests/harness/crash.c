#define _POSIX_C_SOURCE 200809L /* for sigaction under -std=c99 */

#include "crash.h"

#include "case.h"

#if defined(__unix__) || defined(__APPLE__)
#include <signal.h>
#include <string.h>
#include <unistd.h>

static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
static struct sigaction previous_actions[COUNT(signals)];
static const char *volatile crash_message;

static bool write_text(const char *text) { return write(STDOUT_FILENO, text, strlen(text)) >= 0; }

/* After the return the fault occurs again, and reaches the previous handler, which is a sanitizer's or the default. */
static void handle_crash(int signal_number) {
    (void)signal_number;
    if (crash_message && write_text("CRASH ") && write_text(crash_message)) write_text("\n");
    for (int i = 0; i < COUNT(signals); i++) sigaction(signals[i], &previous_actions[i], NULL);
}

void set_crash_message(const char *text) {
    static bool is_installed;
    struct sigaction action = {.sa_handler = handle_crash};
    for (int i = 0; !is_installed && i < COUNT(signals); i++) sigaction(signals[i], &action, &previous_actions[i]);
    is_installed = true;
    crash_message = text;
}

#else

void set_crash_message(const char *text) { (void)text; }

#endif
