/* Prints without printf(), which would link the heap allocator. */
#include "report.h"

#include "../fashion/fashion.h"
#include "board.h"

static void print_labeled_number(const char *text, size_t number) {
    char digits[3 * sizeof number];
    char *start = digits + sizeof digits;
    *--start = 0;
    do {
        *--start = (char)('0' + number % 10);
        number /= 10;
    } while (number > 0);
    print_text(text);
    print_text(start);
}

void report_prediction(int prediction, int8_t probability, int label) {
    print_text(class_names[prediction]);
    print_labeled_number(", ", ((probability - INT8_MIN) * 100 + 128) / 256);
    print_text(prediction == label ? "% (right" : "% (truly ");
    if (prediction != label) print_text(label < CLASS_COUNT ? class_names[label] : "unknown");
    print_text(")\n");
}

void report_accuracy(int correct_count, int image_count, int min_correct) {
    print_labeled_number("\nAccuracy: ", correct_count);
    print_labeled_number(" of ", image_count);
    print_text(" test images");
    if (correct_count < min_correct)
        print_labeled_number(". FAILED: the weights that come with nnk get at least ", min_correct);
    print_text("\n");
}

void report_flash(size_t weight_bytes, size_t image_bytes) {
    print_labeled_number("Flash:    ", get_flash_bytes());
    print_labeled_number(" bytes: code ", get_flash_bytes() - weight_bytes - image_bytes);
    print_labeled_number(", weights ", weight_bytes);
    print_labeled_number(", images ", image_bytes);
    print_text("\n");
}

void report_ram(size_t activation_bytes, size_t memory_bytes, size_t needed_bytes) {
    print_labeled_number("RAM:      ", get_ram_bytes());
    print_labeled_number(" bytes: activations ", activation_bytes);
    print_labeled_number(", nnk's memory ", memory_bytes);
    print_labeled_number(" (it needs ", needed_bytes);
    print_labeled_number("), other ", get_ram_bytes() - activation_bytes - memory_bytes);
    print_labeled_number("\nStack:    ", get_peak_stack_bytes());
    print_text(" bytes more\n");
}

void report_kernels(const nnk_context *ctx) {
    for (int call = 0; nnk_recorded_kernel(ctx, call); call++) {
        print_text(call == 0 ? "Kernels:  " : ", ");
        print_text(nnk_recorded_kernel(ctx, call));
    }
    print_text("\n");
}
