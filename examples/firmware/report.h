/* The firmware's console output. */
#pragma once

#include "nnk.h"

void report_prediction(int prediction, int8_t probability, int label);
void report_accuracy(int correct_count, int image_count, int min_correct);
void report_flash(size_t weight_bytes, size_t image_bytes);
void report_ram(size_t activation_bytes, size_t memory_bytes, size_t needed_bytes);
void report_kernels(const nnk_context *ctx);
