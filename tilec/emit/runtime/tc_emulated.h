/* The host and QEMU: a cluster and DMA engine in software. Include tc_runtime.h, not this file. */
#ifndef TC_EMULATED_H
#define TC_EMULATED_H

#define TC_HOT extern
#define TC_HAS_FOLDERS 1

typedef struct {
    uint32_t ticket;
} tc_dma_t;

typedef struct {
    uint32_t ticket, last_request;
} tc_l3_t;

#endif
