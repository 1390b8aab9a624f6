/* Transfers whose size is not known to be legal in advance. */
#ifndef TC_TRANSFER_H
#define TC_TRANSFER_H

#include "tc_runtime.h"
#include "tc_scalar.h"

/* As many whole rows as fit in each command, or else each row on its own, in pieces. */
TC_FUNCTION TC_UNUSED void tc_dma_split(tc_dma_t *handle, int inbound, uint8_t *l1, const uint8_t *l2,
                                        int32_t row_bytes, int32_t rows, int32_t stride) {
    if (row_bytes == 0) return;
    int by_row = rows == 1 || row_bytes > TC_DMA_MAX_BYTES || row_bytes > TC_DMA_MAX_ROW_BYTES ||
                 stride > TC_DMA_MAX_STRIDE_BYTES;
    int32_t together = by_row ? 1 : row_bytes * rows <= TC_DMA_MAX_BYTES ? rows : TC_DMA_MAX_BYTES / row_bytes;
    for (int32_t row = 0; row < rows; row += together) {
        int32_t total = row_bytes * tc_min_i32(together, rows - row);
        for (int32_t done = 0; done < total; done += TC_DMA_MAX_BYTES) {
            uint8_t *near = l1 + row * row_bytes + done, *far = (uint8_t *)l2 + row * stride + done;
            int32_t bytes = tc_min_i32(total - done, TC_DMA_MAX_BYTES);
            if (by_row && inbound) tc_dma_in(handle, near, far, bytes);
            else if (by_row) tc_dma_out(handle, near, far, bytes);
            else if (inbound) tc_dma_in_2d(handle, near, far, bytes, row_bytes, stride);
            else tc_dma_out_2d(handle, near, far, bytes, row_bytes, stride);
        }
    }
}

#if TC_L3_SIZE
/* An L3 handle that begins with its first transfer. */
typedef struct {
    tc_l3_t handle;
    int open;
} tc_l3_channel_t;

TC_FUNCTION TC_UNUSED void tc_l3_start(tc_l3_channel_t *channel, int inbound, uint8_t *l2, uint32_t address,
                                       int32_t row_bytes, int32_t rows, int32_t stride) {
    if (row_bytes == 0 || rows == 0) return;
    if (!channel->open) tc_l3_begin(&channel->handle);
    channel->open = 1;
    if (inbound) tc_l3_in(&channel->handle, l2, address, row_bytes * rows, row_bytes, stride);
    else tc_l3_out(&channel->handle, l2, address, row_bytes * rows, row_bytes, stride);
}

TC_FUNCTION TC_UNUSED void tc_l3_finish(tc_l3_channel_t *channel) {
    if (channel->open) tc_l3_wait(&channel->handle);
    channel->open = 0;
}
#endif

#endif
