/* Runs on the host: serializes case files as the stream of test vectors that count.c reads.
 * Usage: pack [--tflite-filters] [--kernel NAME] FILE... > VECTORS */
#include <stdlib.h>
#include <string.h>

#include "firmware/test_vector.h"
#include "harness/operators.h"
#include "settings.h"
#include "layers/workload.h"

static bool pack_case(const case_file *file, bool uses_tflite_filters) {
    test_case config = file->c;
    fixture layer;
    if (uses_tflite_filters && has_filter(&config) && config.w_layout == LAYOUT_ANY)
        config.w_layout = get_tflite_filter_layout(&config);
    const bool is_created = create_workload(&layer, &config);
    if (is_created)
        write_test_vector(&layer, file->text);
    else
        fprintf(stderr, "%s:%d: %s\n", file->path, file->line, layer.error);
    destroy_fixture(&layer);
    return is_created;
}

static bool pack_file(const char *path, bool uses_tflite_filters) {
    case_file file;
    bool is_ok = open_case_file(&file, path);
    if (is_ok) {
        while (is_ok && read_next_case(&file)) is_ok = !file.error[0] && pack_case(&file, uses_tflite_filters);
        close_case_file(&file);
    }
    if (file.error[0]) fprintf(stderr, "%s\n", file.error);
    return is_ok;
}

int main(int argc, char **argv) {
    count_settings settings = {""};
    bool uses_tflite_filters = false;
    int i = 1;
    for (; i + 1 < argc; i++) {
        if (strcmp(argv[i], "--tflite-filters") == 0)
            uses_tflite_filters = true;
        else if (strcmp(argv[i], "--kernel") == 0)
            snprintf(settings.forced_kernel, sizeof settings.forced_kernel, "%s", argv[++i]);
        else
            break;
    }
    bool is_ok = fwrite(&settings, sizeof settings, 1, stdout) == 1;
    for (; is_ok && i < argc; i++) is_ok = pack_file(argv[i], uses_tflite_filters);
    return is_ok && fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
