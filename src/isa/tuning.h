#pragma once

#include "isa/select.h"

/* ---- The tuning table -------------------------------------------------------------------------------------------
 *
 * Cost models and cache blocking read the properties of the machine only from here. Register blocking, such as
 * NNK__F32_GEMM_TILES, follows from the register file and is in each target's header.
 *
 * The values are empirical, and no fitting procedure or data is recorded for them. The check is `build/bench --generate
 * N --all-kernels`: on one AMD Zen 5 core, the selected kernel was within 10% of the fastest for 189 of 200 shapes. Arm
 * targets have not been timed. They use the x86 values, except where an entry gives their instruction counts.
 */

/* ---- Entries that differ between targets ------------------------------------------------------------------------ */

/* The cost of an int8 and of an int16 dot product, relative to a float multiply-add. */
#if NNK__HAS_DOT_SHUFFLE /* NEON without SDOT: three instructions, and two. */
#define NNK__DOT_COST 3.0f
#define NNK__I16_DOT_COST 2.0f
#elif NNK__KR == 2 /* PMADDWD and PADDD on x86 without VNNI, and the portable code. */
#define NNK__DOT_COST 1.15f
#define NNK__I16_DOT_COST 1.15f
#else /* VNNI and SDOT: one instruction. */
#define NNK__DOT_COST 1.0f
#define NNK__I16_DOT_COST 1.0f
#endif

/* Whether the core has so few registers that microkernels should interleave fewer independent operations. */
#define NNK__HAS_FEW_REGISTERS NNK__CORTEX_M

/* ---- Caches ----------------------------------------------------------------------------------------------------- */

#define NNK__CACHE_LINE_BYTES 64
#define NNK__PAGE_BYTES 4096
#define NNK__L2_BYTES (1 << 19)                     /* Data up to this size stays in the L2 cache. */
#define NNK__L3_BYTES (1 << 23)                     /* Data up to this size stays in the last-level cache. */
#define NNK__L2_TILE_FLOATS (NNK__L2_BYTES / 16)    /* A tile that stays in the L2 cache beside its weights. */
#define NNK__PREFETCH_THRESHOLD_BYTES NNK__L3_BYTES /* Smaller operands need only the hardware prefetcher. */

/* Returns a stride of at least `lane_count` 32-bit lanes that is no multiple of two cache lines. Rows at such a stride
 * do not compete for the same cache sets. */
NNK__INLINE nnk__index nnk__pad_for_cache_sets(nnk__index lane_count) { return lane_count | NNK__CACHE_LINE_BYTES / 4; }

/* ---- Copies between a tensor and a tile ------------------------------------------------------------------------- */

#define NNK__VECTOR_COPY_CYCLES 1.5f     /* Per vector. */
#define NNK__SCALAR_COPY_CYCLES 1.5f     /* Per value that is not copied in a vector. */
#define NNK__COPY_ROW_CYCLES 3.0f        /* Extra per contiguous run. */
#define NNK__TRANSPOSE_CYCLES 0.15f      /* Extra per transposed value. */
#define NNK__DEINTERLEAVE_CYCLES 1.0f    /* Extra per vector of values with a stride of 2. */
#define NNK__VECTOR_CONVERT_CYCLES 1.5f  /* Extra per vector that is converted from or to a narrow type. */
#define NNK__PARTIAL_CONVERT_FACTOR 8.0f /* That cost's multiplier for runs shorter than a vector. */
#define NNK__STRIDED_CONVERT_CYCLES 1.0f /* Extra per narrow value that is gathered from a strided row. */

/* ---- Fixed overheads -------------------------------------------------------------------------------------------- */

#define NNK__WORK_ITEM_CYCLES 150.0f                          /* The calls and bookkeeping of one work item. */
#define NNK__REGION_COPY_CYCLES 80.0f                         /* The setup of one copy between a tensor and a tile. */
#define NNK__PADDED_COPY_CYCLES (4 * NNK__REGION_COPY_CYCLES) /* The setup of a copy that also fills in padding. */

/* ---- Throughput ------------------------------------------------------------------------------------------------- */

#define NNK__FMA_PER_CYCLE 2             /* The vector multiply-adds that a core starts in one cycle. */
#define NNK__MADD_LATENCY 4              /* The cycles from one multiply-add to one that depends on it. */
#define NNK__MEMORY_CYCLES_PER_BYTE 0.1f /* For data that is streamed from or to main memory. */

/* ---- The GEMM --------------------------------------------------------------------------------------------------- */

#define NNK__GEMM_LOOP_CYCLES 0.2f      /* The loop overhead of one step along K. */
#define NNK__GEMM_TILE_CYCLES 10        /* The setup of one register tile. */
#define NNK__L3_CYCLES_PER_BYTE 0.03f   /* The stall for reading weights from the last-level cache. */
#define NNK__DRAM_CYCLES_PER_BYTE 0.06f /* The stall for reading weights from main memory. */
