/* Bare metal: the event unit, MCHAN v7 and the cluster timer. Include tc_runtime.h, not this file. */
#ifndef TC_GVSOC_H
#define TC_GVSOC_H

#include "tc_encodings.h"

#if TC_DMA_MAX_BYTES > 131071
#error "MCHAN moves at most 131071 bytes per command"
#endif

#define TC_XPULP 1
#define TC_HAS_CYCLES 1
#if !TC_SIMULATOR_HAS_L3
#define TC_LACKS_L3 1
#endif
#define TC_HOT static inline __attribute__((always_inline))

#define TC_REGISTER(address) (*(volatile uint32_t *)(address))
#define TC_COMPILER_FENCE() __asm__ volatile("" ::: "memory")

#define TC_EVENT_UNIT 0x10204000
#define TC_BARRIER_WAIT 0x21C
#define TC_TIMER_COUNT TC_REGISTER(0x10200408)
#define TC_MCHAN_COMMAND TC_REGISTER(TC_MCHAN_PORT)
#define TC_MCHAN_STATUS TC_REGISTER(TC_MCHAN_PORT + 4)
#define TC_MCHAN_INTO_L1 (1u << 17)
#define TC_MCHAN_INCREMENT (1u << 18)
#define TC_MCHAN_2D (1u << 19)

/* p.elw: a load from the event unit, during which the core sleeps. */
#define TC_SLEEP_ON(offset) __asm__ volatile("tc_i_type 0x03, 6, x0, %0, %1" ::"r"(TC_EVENT_UNIT), "i"(offset) : "memory")

typedef struct {
    uint32_t counter_mask;
} tc_dma_t;

typedef struct {
    uint32_t last_request;
} tc_l3_t;

extern tc_counters_t tc_traffic;

TC_HOT void tc_l2_region(const void *start, uint32_t bytes) {
    (void)start;
    (void)bytes;
}

TC_HOT void tc_barrier(void) { TC_SLEEP_ON(TC_BARRIER_WAIT); }

TC_HOT uint32_t tc_cycles(void) {
    TC_COMPILER_FENCE();
    return TC_TIMER_COUNT;
}

TC_HOT void tc_dma_begin(tc_dma_t *handle) { handle->counter_mask = 1u << TC_MCHAN_COMMAND; }

TC_HOT void tc_mchan_push(tc_dma_t *handle, uint32_t mode, const void *l1, const void *l2, uint32_t bytes) {
    (void)handle; /* The engine adds commands to the counter that was allocated last. */
    TC_COUNT_DMA(tc_traffic, bytes);
    TC_COMPILER_FENCE();
    TC_MCHAN_COMMAND = mode | TC_MCHAN_INCREMENT | bytes;
    TC_MCHAN_COMMAND = (uint32_t)l1;
    TC_MCHAN_COMMAND = (uint32_t)l2;
}

TC_HOT void tc_dma_in(tc_dma_t *handle, void *l1, const void *l2, uint32_t bytes) {
    tc_mchan_push(handle, TC_MCHAN_INTO_L1, l1, l2, bytes);
}

TC_HOT void tc_dma_out(tc_dma_t *handle, const void *l1, void *l2, uint32_t bytes) {
    tc_mchan_push(handle, 0, l1, l2, bytes);
}

TC_HOT void tc_dma_in_2d(tc_dma_t *handle, void *l1, const void *l2, uint32_t bytes, uint32_t row_bytes,
                         uint32_t l2_stride) {
    tc_mchan_push(handle, TC_MCHAN_INTO_L1 | TC_MCHAN_2D, l1, l2, bytes);
    TC_MCHAN_COMMAND = row_bytes;
    TC_MCHAN_COMMAND = l2_stride;
}

TC_HOT void tc_dma_out_2d(tc_dma_t *handle, const void *l1, void *l2, uint32_t bytes, uint32_t row_bytes,
                          uint32_t l2_stride) {
    tc_mchan_push(handle, TC_MCHAN_2D, l1, l2, bytes);
    TC_MCHAN_COMMAND = row_bytes;
    TC_MCHAN_COMMAND = l2_stride;
}

/* An idle handle's mask is 0, which neither waits nor frees. */
TC_HOT void tc_dma_wait(tc_dma_t *handle) {
    uint32_t mask = handle->counter_mask;
    while (TC_MCHAN_STATUS & mask) {
    }
    TC_MCHAN_STATUS = mask;
    handle->counter_mask = 0;
    TC_COMPILER_FENCE();
}

#endif
