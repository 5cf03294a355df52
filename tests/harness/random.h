/* Pseudorandom numbers that are the same on every target, so that a failure under an emulator reproduces natively. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct rng {
    uint64_t state;
} rng;

/* The generator is SplitMix64. */
static inline uint64_t random_bits(rng *r) {
    r->state += 0x9E3779B97F4A7C15u;
    uint64_t z = r->state;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return z ^ z >> 31;
}

/* Each `name` selects an independent stream of the same `seed`. */
static inline rng make_random_stream(int seed, const char *name) {
    rng r = {(uint64_t)seed};
    for (; *name; name++) r.state = random_bits(&r) + (unsigned char)*name;
    return r;
}

/* Returns a uniformly distributed integer from `min` to `max`, inclusive. */
static inline int random_int(rng *r, int min, int max) {
    return (int)(min + (int64_t)((random_bits(r) >> 32) * (uint64_t)((int64_t)max - min + 1) >> 32));
}

/* Returns true with probability 1 / n. */
static inline bool one_in(rng *r, int n) { return random_int(r, 1, n) == 1; }

/* Approximates a standard normal variate by the sum of four uniform ones. The result is never zero. */
static inline double random_normal(rng *r) {
    const uint64_t bits = random_bits(r);
    int32_t sum = 0;
    for (int shift = 0; shift < 64; shift += 16) sum += (int32_t)(bits >> shift & 0xFFFF);
    return (sum - 131069.5) / 37837.2;
}
