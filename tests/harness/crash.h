/* Reports which case was running when a guard page or a sanitizer terminates the program. */
#pragma once

/* `text` is printed if the program crashes before the next call. It is not copied, and may be null. */
void set_crash_message(const char *text);
