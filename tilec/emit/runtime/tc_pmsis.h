/* PMSIS, as in pulp-sdk (Siracusa) and the GAP SDK (GAP9). Include tc_runtime.h, not this file. */
#ifndef TC_PMSIS_H
#define TC_PMSIS_H

#include "pmsis.h"

#if TC_DMA_MAX_BYTES > 65535 || TC_DMA_MAX_ROW_BYTES > 65535
#error "PMSIS silently cuts DMA lengths to 16 bits; split transfers at 65535 bytes"
#endif
#if defined(TC_TARGET_GAP9) && TC_DMA_MAX_STRIDE_BYTES > 65535
#error "The GAP SDK may emulate a longer DMA stride after the call has returned; keep dma.max_stride_bytes at 65535"
#endif

#define TC_XPULP 1
#define TC_HAS_CYCLES 1
#define TC_HOT static inline __attribute__((always_inline))

/* In the shared banks of L2. By default an array can land in the controller's 64 KiB, which it may overflow, and where
 * DMA is far slower. */
#define TC_L2_DATA PI_L2 __attribute__((aligned(8)))
#define TC_L2_CONST __attribute__((section(".l2_data.const"), aligned(8)))

/* The first command takes a hardware counter, and the rest are merged into it. */
typedef struct {
    pi_cl_dma_cmd_t first;
    int started;
} tc_dma_t;

typedef struct {
    uint32_t last_request;
} tc_l3_t;

extern tc_counters_t tc_traffic;

TC_HOT void tc_l2_region(const void *start, uint32_t bytes) {
    (void)start;
    (void)bytes;
}

TC_HOT void tc_barrier(void) { pi_cl_team_barrier(); }

TC_HOT uint32_t tc_cycles(void) { return pi_perf_read(PI_PERF_CYCLES); }

TC_HOT void tc_dma_begin(tc_dma_t *handle) { handle->started = 0; }

TC_HOT void tc_pmsis_dma(tc_dma_t *handle, pi_cl_dma_dir_e direction, const void *l1, const void *l2, uint32_t bytes) {
    TC_COUNT_DMA(tc_traffic, bytes);
    if (handle->started) {
        pi_cl_dma_copy_t copy = {.ext = (uint32_t)l2, .loc = (uint32_t)l1, .size = bytes, .dir = direction, .merge = 1};
        pi_cl_dma_memcpy(&copy);
    } else {
        pi_cl_dma_cmd((uint32_t)l2, (uint32_t)l1, bytes, direction, &handle->first);
        handle->started = 1;
    }
}

TC_HOT void tc_pmsis_dma_2d(tc_dma_t *handle, pi_cl_dma_dir_e direction, const void *l1, const void *l2, uint32_t bytes,
                            uint32_t row_bytes, uint32_t l2_stride) {
    TC_COUNT_DMA(tc_traffic, bytes);
    if (handle->started) {
        pi_cl_dma_copy_2d_t copy = {.ext = (uint32_t)l2, .loc = (uint32_t)l1, .size = bytes, .dir = direction,
                                    .merge = 1, .stride = l2_stride, .length = row_bytes};
        pi_cl_dma_memcpy_2d(&copy);
    } else {
        pi_cl_dma_cmd_2d((uint32_t)l2, (uint32_t)l1, bytes, l2_stride, row_bytes, direction, &handle->first);
        handle->started = 1;
    }
}

TC_HOT void tc_dma_in(tc_dma_t *handle, void *l1, const void *l2, uint32_t bytes) {
    tc_pmsis_dma(handle, PI_CL_DMA_DIR_EXT2LOC, l1, l2, bytes);
}

TC_HOT void tc_dma_out(tc_dma_t *handle, const void *l1, void *l2, uint32_t bytes) {
    tc_pmsis_dma(handle, PI_CL_DMA_DIR_LOC2EXT, l1, l2, bytes);
}

TC_HOT void tc_dma_in_2d(tc_dma_t *handle, void *l1, const void *l2, uint32_t bytes, uint32_t row_bytes,
                         uint32_t l2_stride) {
    tc_pmsis_dma_2d(handle, PI_CL_DMA_DIR_EXT2LOC, l1, l2, bytes, row_bytes, l2_stride);
}

TC_HOT void tc_dma_out_2d(tc_dma_t *handle, const void *l1, void *l2, uint32_t bytes, uint32_t row_bytes,
                          uint32_t l2_stride) {
    tc_pmsis_dma_2d(handle, PI_CL_DMA_DIR_LOC2EXT, l1, l2, bytes, row_bytes, l2_stride);
}

TC_HOT void tc_dma_wait(tc_dma_t *handle) {
    if (handle->started)
        pi_cl_dma_cmd_wait(&handle->first);
    handle->started = 0;
    __asm__ volatile("" ::: "memory");
}

#endif
