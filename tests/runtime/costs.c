/* Prints the cycles of the runtime's calls, each the mean of REPEATS with a warm cache and the loop included. */
#include <stdio.h>

#include "tc_runtime.h"

enum { REPEATS = 32, BYTES = 4096 };
enum { LOOP, BARRIER, IDLE_WAIT, EMPTY_HANDLE, IN_4, IN_4096, OUT_4096, IN_2D_64X64, EIGHT_IN_4, L3_64, L3_4096, KINDS };

static const char *const names[KINDS] = {"loop", "barrier", "idle_wait", "empty_handle", "in_4", "in_4096", "out_4096",
                                         "in_2d_64x64", "eight_in_4", "l3_64", "l3_4096"};
static uint8_t l2[2 * BYTES] TC_L2_DATA;
static uint32_t cycles[KINDS], stamps[2];
#if TC_L3_SIZE
static uint32_t l3;
#endif

#define MEASURE(kind, body)                                    \
    for (int pass = 0; pass < 2; pass++) {                     \
        uint32_t start = core == 0 ? tc_cycles() : 0;          \
        for (int repeat = 0; repeat < REPEATS; repeat++) {     \
            body;                                              \
            __asm__ volatile("" ::: "memory");                 \
        }                                                      \
        if (core == 0)                                         \
            cycles[kind] = (tc_cycles() - start) / REPEATS;    \
    }
#define DMA(commands) tc_dma_begin(&handle); commands; tc_dma_wait(&handle)
#define L3(bytes) tc_l3_begin(&far); tc_l3_in(&far, l2, l3, bytes, bytes, 0); tc_l3_wait(&far)

static void measure(void *l1, int core) {
    static tc_dma_t zero;
    tc_dma_t handle = zero;
    MEASURE(BARRIER, tc_barrier())
    if (core != 0)
        return;
    MEASURE(LOOP, )
    MEASURE(IDLE_WAIT, tc_dma_wait(&handle))
    MEASURE(EMPTY_HANDLE, DMA())
    MEASURE(IN_4, DMA(tc_dma_in(&handle, l1, l2, 4)))
    MEASURE(IN_4096, DMA(tc_dma_in(&handle, l1, l2, BYTES)))
    MEASURE(OUT_4096, DMA(tc_dma_out(&handle, l1, l2, BYTES)))
    MEASURE(IN_2D_64X64, DMA(tc_dma_in_2d(&handle, l1, l2, BYTES, 64, 128)))
    MEASURE(EIGHT_IN_4, DMA(for (int index = 0; index < 8; index++) tc_dma_in(&handle, l1, l2, 4)))
#if TC_L3_SIZE
    tc_l3_t far;
    MEASURE(L3_64, L3(64))
    MEASURE(L3_4096, L3(BYTES))
#endif
}

static void stamp(void *arg, int core) {
    if (core == 0)
        *(uint32_t *)arg = tc_cycles();
}

int main(void) {
    if (tc_open())
        return 2;
#if TC_L3_SIZE
    if (tc_l3_acquire(BYTES, &l3))
        return 2;
#endif
    tc_cluster_run(measure, tc_l1_acquire(BYTES));
    for (int run = 0; run < 4; run++)
        tc_cluster_run(stamp, &stamps[run % 2]);
    for (int kind = 0; kind < (TC_L3_SIZE ? KINDS : L3_64); kind++)
        printf("cycles %s %u\n", names[kind], (unsigned)cycles[kind]);
    printf("cycles cluster_run %u\n", (unsigned)(stamps[1] - stamps[0]));
    return 0;
}
