/* Every operator that the tests know. A row gives its enumerator, its descriptor in operators/, and the builds of nnk
 * that contain it: ANY_BUILD, F32_BUILD (without NNK_NO_F32) or TRAINING_BUILD (without NNK_NO_TRAINING).
 * Suites iterate over ranges of enumerators, so add a row next to the operators that it resembles. */
#pragma once

/* The operators of the case notation. */
#define OPERATOR_LIST(OPERATOR)                                                                                        \
    OPERATOR(OP_CONV, conv_descriptor, ANY_BUILD)                                                                      \
    OPERATOR(OP_DENSE, dense_descriptor, ANY_BUILD)                                                                    \
    OPERATOR(OP_CONV_TRANSPOSE, conv_transpose_descriptor, ANY_BUILD)                                                  \
    OPERATOR(OP_LOCAL, local_descriptor, F32_BUILD)                                                                    \
    OPERATOR(OP_MAX_POOL, max_pool_descriptor, ANY_BUILD)                                                              \
    OPERATOR(OP_AVG_POOL, avg_pool_descriptor, ANY_BUILD)                                                              \
    OPERATOR(OP_RESIZE, resize_descriptor, ANY_BUILD)                                                                  \
    OPERATOR(OP_PAD, pad_descriptor, ANY_BUILD)                                                                        \
    OPERATOR(OP_MEAN, mean_descriptor, ANY_BUILD)                                                                      \
    OPERATOR(OP_SOFTMAX, softmax_descriptor, ANY_BUILD)                                                                \
    OPERATOR(OP_ACTIVATE, activate_descriptor, F32_BUILD)                                                              \
    OPERATOR(OP_BATCH_NORM, batch_norm_descriptor, F32_BUILD)                                                          \
    OPERATOR(OP_ADD, add_descriptor, ANY_BUILD)                                                                        \
    OPERATOR(OP_MULTIPLY, multiply_descriptor, ANY_BUILD)                                                              \
    OPERATOR(OP_CONVERT, convert_descriptor, ANY_BUILD)                                                                \
    OPERATOR(OP_CONCAT, concat_descriptor, ANY_BUILD)                                                                  \
    OPERATOR(OP_CONV_GRAD, conv_grad_descriptor, TRAINING_BUILD)                                                       \
    OPERATOR(OP_DENSE_GRAD, dense_grad_descriptor, TRAINING_BUILD)                                                     \
    OPERATOR(OP_LOCAL_GRAD, local_grad_descriptor, TRAINING_BUILD)                                                     \
    OPERATOR(OP_MAX_POOL_GRAD, max_pool_grad_descriptor, TRAINING_BUILD)                                               \
    OPERATOR(OP_AVG_POOL_GRAD, avg_pool_grad_descriptor, TRAINING_BUILD)                                               \
    OPERATOR(OP_ACTIVATE_GRAD, activate_grad_descriptor, TRAINING_BUILD)                                               \
    OPERATOR(OP_BATCH_NORM_GRAD, batch_norm_grad_descriptor, TRAINING_BUILD)                                           \
    OPERATOR(OP_BATCH_NORM_TRAIN, batch_norm_train_descriptor, TRAINING_BUILD)                                         \
    OPERATOR(OP_CROSS_ENTROPY, cross_entropy_descriptor, TRAINING_BUILD)                                               \
    OPERATOR(OP_MEAN_SQUARED_ERROR, mean_squared_error_descriptor, TRAINING_BUILD)                                     \
    OPERATOR(OP_L2, l2_descriptor, TRAINING_BUILD)                                                                     \
    OPERATOR(OP_SGD, sgd_descriptor, TRAINING_BUILD)                                                                   \
    OPERATOR(OP_ADAM, adam_descriptor, TRAINING_BUILD)

/* Functions that prepare weights. The error tests and the fuzzer call them, but the case notation does not name them,
 * because the harness computes no expected values for them. */
#define WEIGHT_FUNCTION_LIST(OPERATOR)                                                                                 \
    OPERATOR(OP_FOLD_BATCH_NORM, fold_batch_norm_descriptor, F32_BUILD)                                                \
    OPERATOR(OP_HE_NORMAL, he_normal_descriptor, TRAINING_BUILD)

#define DECLARE_ENUMERATOR(enumerator, descriptor, build) enumerator,
enum { OPERATOR_LIST(DECLARE_ENUMERATOR) OP_COUNT };
enum { LAST_OPERATOR = OP_COUNT - 1, WEIGHT_FUNCTION_LIST(DECLARE_ENUMERATOR) DESCRIPTOR_COUNT };
#undef DECLARE_ENUMERATOR
