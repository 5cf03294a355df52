#pragma once

#include "api/context.h"
#include "core/arithmetic.h"

/* ---- Reporting errors ------------------------------------------------------------------------------------------- */

/* Returns the string that follows `string` in an array of null-terminated strings. */
NNK__COLD const char *nnk__get_next_string(const char *string) {
    while (*(const volatile char *)string) string++; /* Without volatile, compilers call the C library's strlen. */
    return string + 1;
}

NNK_API const char *nnk_status_text(nnk_status status) {
#define NNK__STATUS_TEXT(name, text) text "\0"
    /* The linker can drop one array, but not single strings from the section that holds all literals. */
    static const char texts[] = NNK__STATUSES(NNK__STATUS_TEXT) "an unknown status";
    const char *text = texts;
    for (int i = 0; i < NNK_STATUS_COUNT && i != (int)status; i++) text = nnk__get_next_string(text);
    return text;
}

/* NNK__MESSAGE_TEXT marks a string that only messages use, so that a build without messages drops it.
 * NNK__SET_MESSAGE is nnk__set_message(). Without messages, its arguments are compiled but not evaluated. */
#ifdef NNK_NO_MESSAGES
#define NNK__MESSAGE_TEXT(text) ((void)(text), "")
#define NNK__SET_MESSAGE(ctx, ...) ((void)sizeof(nnk__discard_arguments(__VA_ARGS__)))
NNK__INLINE bool nnk__discard_arguments(const char *format, ...) { return !format; }
#else
#include <stdarg.h>
#define NNK__MESSAGE_TEXT(text) (text)
#define NNK__SET_MESSAGE nnk__set_message

/* Copies as much of `text` as fits in [cursor, end), without a terminator. Returns the advanced cursor. */
NNK__STATIC char *nnk__append_text(char *cursor, const char *end, const char *text) {
    while (*text && cursor < end) *cursor++ = *text++;
    return cursor;
}

/* Appends a decimal number, as nnk__append_text() appends a string. */
NNK__STATIC char *nnk__append_number(char *cursor, const char *end, bool is_negative, size_t magnitude) {
    char digits[24];
    char *first = digits + sizeof digits - 1;
    *first = 0;
    do {
        *--first = (char)('0' + magnitude % 10);
        magnitude /= 10;
    } while (magnitude);
    if (is_negative) *--first = '-';
    return nnk__append_text(cursor, end, first);
}

/* Sets ctx->message to the operator's name and the formatted text. `format` takes %s, %d for int and %z for size_t. */
NNK__STATIC void nnk__set_message(nnk_context *ctx, const char *format, ...) {
    const char *end = ctx->message + sizeof ctx->message - 1;
    char *cursor = nnk__append_text(ctx->message, end, ctx->private_.operation);
    cursor = nnk__append_text(cursor, end, ": ");
    va_list arguments;
    va_start(arguments, format);
    for (; *format && cursor < end; format++) {
        if (*format != '%') {
            *cursor++ = *format;
        } else if (*++format == 's') {
            cursor = nnk__append_text(cursor, end, va_arg(arguments, const char *));
        } else if (*format == 'z') {
            cursor = nnk__append_number(cursor, end, false, va_arg(arguments, size_t));
        } else {
            const int value = va_arg(arguments, int);
            cursor = nnk__append_number(cursor, end, value < 0, value < 0 ? 0 - (size_t)value : (size_t)value);
        }
    }
    va_end(arguments);
    *cursor = 0;
}
#endif

/* Sets ctx->status and returns true, unless the context already has an error. */
NNK__INLINE_UNLESS_EMBEDDED bool nnk__set_first_error(nnk_context *ctx, nnk_status status) {
    if (ctx->status) return false;
    ctx->status = status;
    return true;
}

/* Sets the status and the message, unless the context already has an error, and evaluates to false. A function that
 * validates arguments returns true on success, and otherwise ends with `return NNK__FAIL(...)`. */
#define NNK__FAIL(ctx, status, ...)                                                                                    \
    (nnk__set_first_error(ctx, status) ? NNK__SET_MESSAGE(ctx, __VA_ARGS__) : (void)0, false)

NNK__INLINE nnk_status nnk__get_status(const nnk_context *ctx) { return ctx ? ctx->status : NNK_ERROR_NULL; }
