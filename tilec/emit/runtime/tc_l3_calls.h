/* The cluster's L3 calls, for a driver of real hardware. */
#include "tc_l3_queue.h"

void tc_l3_begin(tc_l3_t *handle) { handle->last_request = 0; }

void tc_l3_wait(tc_l3_t *handle) {
    if (handle->last_request)
        finish_through(handle->last_request);
    handle->last_request = 0;
    __asm__ volatile("" ::: "memory");
}

/* The uDMA of GVSoC's Siracusa stores whole words, so a row of another length spills into the bytes after it. The
 * next row repairs that; the last rows' odd bytes go through a spare word instead, which blocks the caller. */
static void receive(tc_l3_t *handle, uint8_t *l2, uint32_t address, uint32_t bytes, uint32_t row_bytes,
                    uint32_t stride) {
    static uint8_t spare[4] TC_L2_DATA;
    uint32_t odd_bytes = row_bytes % 4, word_bytes = row_bytes - odd_bytes, done = bytes;
    while (odd_bytes && done && bytes - done < 4 - odd_bytes)
        done -= row_bytes;
    issue(handle, 1, l2, address, done, row_bytes, stride);
    for (; done < bytes; done += row_bytes) {
        uint32_t row_address = address + done / row_bytes * stride;
        issue(handle, 1, l2 + done, row_address, word_bytes, word_bytes, 0);
        issue(handle, 1, spare, row_address + word_bytes, odd_bytes, odd_bytes, 0);
        tc_l3_wait(handle);
        memcpy(l2 + done + word_bytes, spare, odd_bytes);
    }
}

void tc_l3_in(tc_l3_t *handle, void *l2, uint32_t address, uint32_t bytes, uint32_t row_bytes, uint32_t l3_stride) {
    TC_COUNT_L3(tc_traffic, bytes);
    receive(handle, l2, address, bytes, row_bytes, l3_stride);
}

void tc_l3_out(tc_l3_t *handle, const void *l2, uint32_t address, uint32_t bytes, uint32_t row_bytes,
               uint32_t l3_stride) {
    TC_COUNT_L3(tc_traffic, bytes);
    issue(handle, 0, l2, address, bytes, row_bytes, l3_stride);
}
