/* Names that other headers commonly define as macros. Any use of one is a syntax error. */
#pragma once

#ifndef __cplusplus
#include <complex.h> /* I, complex */
#endif

/* Common in any C code base. */
#define min(a, b) @
#define max(a, b) @
#define MIN(a, b) @
#define MAX(a, b) @
#define ABS(a) @
#define CLAMP(a, low, high) @
#define likely(a) @
#define unlikely(a) @

/* Windows. */
#define small @
#define hyper @
#define near @
#define far @
#define pascal @
#define interface @
#define IN @
#define OUT @
#define ERROR @

/* Arduino. */
#define bit(a) @
#define word(...) @
#define round(a) @
#define sq(a) @
#define constrain(a, low, high) @
#define HIGH @
#define LOW @
#define INPUT @
#define OUTPUT @

/* Qt, Apple and X11. */
#define signals @
#define slots @
#define emit @
#define check(a) @
#define verify(a) @
#define require(a, label) @
#define None @
#define Status @
