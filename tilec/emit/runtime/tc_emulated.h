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

/* The accelerator's driver reaches its registers through these. They lie `offset` bytes into the cluster's control. */
uint32_t tc_cluster_register(uint32_t offset);
void tc_set_cluster_register(uint32_t offset, uint32_t value);
/* What a place in L1 or in the weight memory would be on the chip. */
uint32_t tc_chip_address(const void *pointer);
/* Declares a network's part of the weight memory, until the last tc_close. Fails if the parts do not fit. */
int tc_weight_region(uint8_t *start, uint32_t bytes);

#endif
