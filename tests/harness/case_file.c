#include "case_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "buffer.h"

/* Keeps only the first error of a case. `token` may be null. */
static void set_file_error(case_file *file, const char *message, const char *token, int length) {
    if (file->error[0]) return;
    snprintf(file->error, sizeof file->error, token ? "%s:%d: %.200s '%.*s'" : "%s:%d: %.200s", file->path,
             file->next_line_number, message, length < 80 ? length : 80, token);
}

static void read_line(case_file *file) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    size_t length = 0;
    int byte;
    file->next_line_number++;
    while ((byte = getc(file->stream)) != EOF && byte != '\n') {
        if (length + 1 == file->next_line_capacity) {
            file->next_line_capacity *= 2;
            file->next_line = reallocate(file->next_line, file->next_line_capacity);
        }
        file->next_line[length++] = (char)(byte ? byte : '?'); /* A NUL would hide the rest of the line. */
        if (file->next_line_number == 1 && length == 3 && memcmp(file->next_line, byte_order_mark, 3) == 0) length = 0;
    }
    file->next_line[length] = '\0';
    file->is_at_end = byte == EOF && length == 0;
}

/* Skips blank lines and comments. */
static void read_next_statement(case_file *file) {
    const char *token;
    do {
        read_line(file);
        token = file->next_line;
    } while (!file->is_at_end && !find_next_token(&token));
}

static bool is_next_line_an_array(const case_file *file) {
    const char *token = file->next_line;
    const int length = find_next_token(&token);
    return is_token_equal(token, length, "given") || is_token_equal(token, length, "want");
}

static void parse_array_values(case_file *file, case_array *array, const char *token) {
    array->values = reallocate(NULL, (strlen(token) / 2 + 1) * sizeof *array->values);
    for (int length; (length = find_next_token(&token)) > 0; token += length) {
        char *end;
        array->values[array->count++] = strtod(token, &end);
        if (end != token + length) set_file_error(file, "not a number:", token, length);
    }
}

static void parse_array_line(case_file *file) {
    const char *token = file->next_line;
    int length = find_next_token(&token);
    case_array array = {.is_expected = is_token_equal(token, length, "want"), .line = file->next_line_number};
    token += length;
    length = find_next_token(&token);
    if (length == 0 || length >= (int)sizeof array.name) set_file_error(file, "invalid tensor name", token, length);
    if (file->arrays.count == CASE_MAX_ARRAYS) set_file_error(file, "too many tensors:", token, length);
    for (int i = 0; i < file->arrays.count; i++)
        if (is_token_equal(token, length, file->arrays.items[i].name))
            set_file_error(file, "repeated tensor", token, length);
    if (file->error[0]) return;
    memcpy(array.name, token, (size_t)length);
    parse_array_values(file, &array, token + length);
    file->arrays.items[file->arrays.count++] = array;
}

static void parse_case_line(case_file *file) {
    char error[CASE_ERROR_SIZE];
    const char *start = file->next_line;
    find_next_token(&start);
    const char *end = start;
    for (const char *token = start; find_next_token(&token); token = end) end = token + find_next_token(&token);
    snprintf(file->text, sizeof file->text, "%.*s", (int)(end - start), start);
    file->line = file->next_line_number;
    if (!parse_case(&file->c, start, error)) set_file_error(file, error, NULL, 0);
}

static void free_arrays(case_file *file) {
    for (int i = 0; i < file->arrays.count; i++) free(file->arrays.items[i].values);
    file->arrays.count = 0;
}

void init_case_file(case_file *file, FILE *stream, const char *path) {
    *file = (case_file){.path = path, .stream = stream, .next_line_capacity = 256};
    file->next_line = reallocate(NULL, file->next_line_capacity);
    read_next_statement(file);
}

bool open_case_file(case_file *file, const char *path) {
    FILE *stream = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (stream) init_case_file(file, stream, path);
    if (stream && !ferror(stream)) return true;
    snprintf(file->error, sizeof file->error, "%s: %s", path, strerror(errno));
    if (stream) close_case_file(file);
    return false;
}

bool read_next_case(case_file *file) {
    free_arrays(file);
    file->error[0] = '\0';
    if (file->is_at_end) return false;
    parse_case_line(file);
    for (read_next_statement(file); is_next_line_an_array(file); read_next_statement(file)) parse_array_line(file);
    if (ferror(file->stream)) set_file_error(file, "read error", NULL, 0);
    return true;
}

void close_case_file(case_file *file) {
    free_arrays(file);
    free(file->next_line);
    if (file->stream != stdin) fclose(file->stream);
}
