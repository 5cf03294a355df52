#include "bandwidth.h"

#include <stdint.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif

enum { LINE_BYTES = 64, VECTORS_PER_LINE = LINE_BYTES / VECTOR_BYTES, PREFETCH_DISTANCE_LINES = 16 };

typedef enum access_mode { READ = 1, WRITE = 2, READ_WRITE = READ | WRITE } access_mode;

typedef uint64_t vector [[gnu::vector_size(VECTOR_BYTES)]];
typedef struct cache_line {
    volatile vector vectors[VECTORS_PER_LINE]; /* volatile keeps the compiler from removing loads and stores */
} cache_line;

#define ALWAYS_INLINE [[gnu::always_inline]] static inline

ALWAYS_INLINE void copy_line(copy_segment segment, size_t index, access_mode mode, bool use_prefetch) {
    if (use_prefetch && (mode & READ)) __builtin_prefetch(&segment.source[index + PREFETCH_DISTANCE_LINES], 0);
    if (use_prefetch && (mode & WRITE)) __builtin_prefetch(&segment.destination[index + PREFETCH_DISTANCE_LINES], 1);
#pragma GCC unroll 4
    for (int i = 0; i < VECTORS_PER_LINE; i++) {
        vector value = {1};
        if (mode & READ) value = segment.source[index].vectors[i];
        if (mode & WRITE) segment.destination[index].vectors[i] = value;
    }
}

/* Interleaves `stream_count` equal parts of `segment`, which keeps more hardware prefetchers busy. */
ALWAYS_INLINE void copy_lines(copy_segment segment, access_mode mode, size_t stream_count, bool use_prefetch) {
    const size_t lines_per_stream = segment.line_count / stream_count;
    for (size_t i = 0; i < lines_per_stream; i++) {
#pragma GCC unroll 4
        for (size_t stream = 0; stream < stream_count; stream++)
            copy_line(segment, i + stream * lines_per_stream, mode, use_prefetch);
    }
    for (size_t i = stream_count * lines_per_stream; i < segment.line_count; i++) copy_line(segment, i, mode, false);
}

ALWAYS_INLINE void run_copy_job(const copy_job *job, size_t stream_count, bool use_prefetch) {
    for (int i = 0; i < job->segment_count; i++) {
        const copy_segment segment = job->segments[i];
        if (segment.source && segment.destination)
            copy_lines(segment, READ_WRITE, stream_count, use_prefetch);
        else if (segment.source)
            copy_lines(segment, READ, stream_count, use_prefetch);
        else if (segment.destination)
            copy_lines(segment, WRITE, stream_count, use_prefetch);
    }
}

static void copy_x1(void *job) { run_copy_job(job, 1, false); }
static void copy_x2(void *job) { run_copy_job(job, 2, false); }
static void copy_x4(void *job) { run_copy_job(job, 4, false); }
static void copy_x1_prefetch(void *job) { run_copy_job(job, 1, true); }
static void copy_x2_prefetch(void *job) { run_copy_job(job, 2, true); }
static void copy_x4_prefetch(void *job) { run_copy_job(job, 4, true); }

/* Iterates over the cache lines of all inputs, or of all outputs. */
typedef struct line_iterator {
    const fixture *layer;
    bool visits_outputs;
    int next_operand_index;
    cache_line *line;       /* null after the last operand */
    size_t remaining_lines; /* in the current operand */
} line_iterator;

/* Advances by `line_count` lines, or to the next operand if the current one has no more than that. */
static void advance_iterator(line_iterator *iterator, size_t line_count) {
    if (line_count < iterator->remaining_lines) {
        iterator->line += line_count;
        iterator->remaining_lines -= line_count;
        return;
    }
    iterator->line = nullptr;
    iterator->remaining_lines = 0;
    while (!iterator->line && iterator->next_operand_index < MAX_OPERANDS) {
        const operand *tensor = &iterator->layer->operands[iterator->next_operand_index++];
        if (!tensor->name || is_output(tensor) != iterator->visits_outputs) continue;
        iterator->line = (cache_line *)tensor->memory.data;
        iterator->remaining_lines = (tensor->memory.size + LINE_BYTES - 1) / LINE_BYTES;
    }
}

/* Pairs reads with writes while both remain. Each segment ends at the end of an operand. */
static void init_copy_job(copy_job *job, const fixture *layer) {
    line_iterator input = {.layer = layer};
    line_iterator output = {.layer = layer, .visits_outputs = true};
    size_t line_count = 0;
    job->segment_count = 0;
    while (true) {
        advance_iterator(&input, line_count);
        advance_iterator(&output, line_count);
        if (!input.line && !output.line) return;
        const bool input_ends_first = !output.line || (input.line && input.remaining_lines < output.remaining_lines);
        line_count = input_ends_first ? input.remaining_lines : output.remaining_lines;
        job->segments[job->segment_count++] = (copy_segment){input.line, output.line, line_count};
    }
}

void add_copy_candidates(copy_job *job, benchmark *bench, const char *group, const fixture *layer) {
    static candidate_function *const strategies[] = {copy_x1,          copy_x2,          copy_x4,
                                                     copy_x1_prefetch, copy_x2_prefetch, copy_x4_prefetch};
    init_copy_job(job, layer);
    for (int i = 0; i < COUNT(strategies); i++) add_candidate(bench, group, NO_POOL, strategies[i], job);
}
