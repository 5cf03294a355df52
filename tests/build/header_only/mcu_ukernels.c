/* Instantiates only the functions whose inline assembly needs many general registers, so that it compiles quickly. */
#define NNK_IMPLEMENTATION
#define NNK_STATIC
#define NNK_NO_F32
#define NNK_NO_TRAINING
#include "nnk.h"

void run_mcu_ukernels(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm, const nnk__mcu_dwconv_args *dwconv,
                      const nnk__mcu_output_args *output) {
    nnk__run_mcu_gemm(block, gemm);
    nnk__run_mcu_dwconv(block, dwconv);
    nnk__requantize_mcu_block(block, output);
}
