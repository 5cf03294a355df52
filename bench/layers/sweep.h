/* Compares int8 with float on a grid of planar convolutions. */
#pragma once

#include "measure.h"

/* Prints both throughputs and their ratio for each shape. Returns true if every result was correct. */
bool run_int8_sweep(const bench_settings *settings);
