/* A double-buffered network in miniature: out = 3 * in + 1 over the left half of a matrix, then libm on each core. */
#include <math.h>
#include <stdio.h>

#include "tc_runtime.h"

enum { ROWS = 64, STRIDE = 50, ROW = 25, TILE_ROWS = 8, TILE = TILE_ROWS * ROW, TILES = ROWS / TILE_ROWS };
enum { L1_BYTES = 4 * TILE, SINGLES = 3000 };

static uint8_t input[ROWS * STRIDE] TC_L2_DATA, output[ROWS * STRIDE] TC_L2_DATA;
static const uint8_t greeting[8] TC_L2_CONST = {1, 2, 3, 4, 5, 6, 7, 8};
static volatile int wrong[TC_CORES], visits[TC_CORES];

static void scale(void *arg, int core) {
    uint8_t *in = arg, *out = in + 2 * TILE;
    tc_dma_t load = {0}, store = {0};
    for (int step = -1; step <= TILES; step++) {
        if (core == 0) {
            tc_dma_wait(&load);
            tc_dma_wait(&store);
        }
        tc_barrier();
        if (core == 0 && step + 1 < TILES) {
            tc_dma_begin(&load);
            tc_dma_in_2d(&load, in + (step + 1) % 2 * TILE, input + (step + 1) * TILE_ROWS * STRIDE, TILE, ROW, STRIDE);
        }
        if (core == 0 && step > 0) {
            tc_dma_begin(&store);
            tc_dma_out_2d(&store, out + (step - 1) % 2 * TILE, output + (step - 1) * TILE_ROWS * STRIDE, TILE, ROW,
                          STRIDE);
        }
        for (int index = core; step >= 0 && step < TILES && index < TILE; index += TC_CORES)
            out[step % 2 * TILE + index] = (uint8_t)(3 * in[step % 2 * TILE + index] + 1);
    }
    if (core == 0)
        tc_dma_wait(&store);
}

/* Six handles at once: an empty one, one of thousands of commands, and four more, waited for out of order. */
static void handles(void *arg, int core) {
    uint8_t *l1 = arg;
    tc_dma_t open[TC_MAX_HANDLES];
    if (core != 0)
        return;
    tc_dma_begin(&open[0]);
    tc_dma_begin(&open[1]);
    for (int index = 0; index < SINGLES; index++)
        tc_dma_in(&open[1], l1 + 8 + index % TILE, input + index % TILE, 1);
    for (int index = 2; index < TC_MAX_HANDLES; index++) {
        tc_dma_begin(&open[index]);
        tc_dma_in(&open[index], l1 + 2 * (index - 2), greeting + 2 * (index - 2), 2);
    }
    for (int index = 0; index < 2 * TC_MAX_HANDLES; index++)
        tc_dma_wait(&open[index * 5 % TC_MAX_HANDLES]);
    tc_dma_begin(&open[0]);
    tc_dma_out(&open[0], l1, output, 8 + TILE);
    tc_dma_wait(&open[0]);
}

/* The float lives across the barrier, so a switch between cores must keep it. */
static void arithmetic(void *arg, int core) {
    volatile int64_t large = 1000000007LL * 1000003;
    volatile float x = (float)core / 4;
    float grown = expf(x);
    tc_barrier();
    float identity = (grown * grown - 1) / (grown * grown + 1);
    wrong[core] += !(fabsf(identity - tanhf(x)) < 1e-6f) + (large / 1000003 != 1000000007);
    wrong[core] += ((double)large / 1000003.0 != 1000000007.0) + !isinf(expf(x + 1000)) + (arg != NULL);
    visits[core]++;
}

int main(void) {
    int errors = 0;
    for (int round = 0; round < 2; round++) {
        if (tc_open() || tc_open())
            return 2;
        tc_close();
        uint8_t *l1 = tc_l1_acquire(L1_BYTES);
        if (!l1 || (uintptr_t)l1 % 4 || tc_l1_acquire(TC_L1_SIZE))
            return 3;
        tc_l2_region(input, sizeof input);
        tc_l2_region(output, sizeof output);
        tc_l2_region(greeting, sizeof greeting);
        for (int index = 0; index < ROWS * STRIDE; index++) {
            input[index] = (uint8_t)(index * 7 + round);
            output[index] = 9;
        }
        tc_cluster_run(scale, l1);
        for (int index = 0; index < ROWS * STRIDE; index++)
            errors += output[index] != (index % STRIDE < ROW ? (uint8_t)(3 * input[index] + 1) : 9);
        tc_cluster_run(handles, l1);
        for (int index = 0; index < 8 + TILE; index++)
            errors += output[index] != (index < 8 ? greeting[index] : input[index - 8]);
        tc_cluster_run(arithmetic, NULL);
        tc_counters_t counters = tc_counters();
        printf("dma_bytes %lu dma_commands %lu\n", counters.dma_bytes, counters.dma_commands);
        tc_l1_release(l1, L1_BYTES);
        tc_close();
    }
    for (int core = 0; core < TC_CORES; core++)
        errors += wrong[core] + (visits[core] != 2);
    printf("errors %d\n", errors);
    return errors != 0;
}
