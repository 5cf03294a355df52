/* The parameter grids that the tests of other back ends also run. */
#pragma once

void batch_norm_parameter_grid(void);
void locally_connected_parameter_grid(void);
