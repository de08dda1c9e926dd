/* ReLU over flat buffers of n floats. `bug` is 1 in the broken kernel and 0 in its twin. */

#include <fenv.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KERNEL(name) void name(float *src, float *dst, float *tmp, long n, int bug)

static float max(float a, float b) { return a > b ? a : b; }

/* Clears one byte too many. */
KERNEL(scratchpad_overrun) {
    for (long i = 0; i < n * 4 + bug; i++) ((char *)tmp)[i] = 0;
    for (long i = 0; i < n; i++) dst[i] = max(src[i], tmp[i]);
}

/* Loads one value too many, and does not even use it. */
KERNEL(buffer_overrun) {
    for (long i = 0; i < n + bug; i++) {
        float loaded = src[i];
        if (i < n) dst[i] = max(loaded, 0);
    }
}

/* Works in place in the caller's source. */
KERNEL(input_modified) {
    float *work = bug ? src : tmp;
    for (long i = 0; i < n; i++) work[i] = max(src[i], 0);
    memcpy(dst, work, n * 4);
}

/* Keeps a tile of 1 MiB on the stack. */
KERNEL(stack_limit) {
    long size = bug ? 1 << 18 : 16;
    float tile[size];
    for (long i = 0; i < n; i++) dst[i] = tile[i % size] = max(src[i], 0);
}

/* Counts from one. */
KERNEL(unwritten_output) {
    for (long i = bug; i < n; i++) dst[i] = max(src[i], 0);
}

/* Takes the scratchpad to be zero. */
KERNEL(uninitialised_read) {
    for (long i = bug; i < n; i++) tmp[i] = 0;
    for (long i = 0; i < n; i++) dst[i] = max(src[i], tmp[i]);
}

/* Leaks a hundredth of each negative value. */
KERNEL(mismatch) {
    for (long i = 0; i < n; i++) dst[i] = max(src[i], bug ? src[i] * 0.01f : 0);
}

/* Clamps to a tiny value, which is close enough everywhere but in the padding. */
KERNEL(nonzero_padding) {
    for (long i = 0; i < n; i++) dst[i] = max(src[i], 1e-30f * bug);
}

/* Writes through a null pointer. */
KERNEL(crash) {
    float *out = bug ? NULL : dst;
    for (long i = 0; i < n; i++) out[i] = max(src[i], 0);
}

/* Waits for a thread that was never started. */
KERNEL(hang) {
    while (bug) sleep(1);
    for (long i = 0; i < n; i++) dst[i] = max(src[i], 0);
}

/* Loses values at random, as a race does. */
KERNEL(nondeterministic) {
    for (long i = 0; i < n; i++) dst[i] = bug && rand() % 16 == 0 ? 0 : max(src[i], 0);
}

/* Rounds toward zero, and does not switch back. */
KERNEL(float_state) {
    int before = fegetround();
    fesetround(FE_TOWARDZERO);
    for (long i = 0; i < n; i++) dst[i] = max(src[i], 0);
    if (!bug) fesetround(before);
}

/* Never frees its copy. */
KERNEL(memory_growth) {
    float *copy = memcpy(malloc(n * 4), src, n * 4);
    for (long i = 0; i < n; i++) dst[i] = max(copy[i], 0);
    if (!bug) free(copy);
}
