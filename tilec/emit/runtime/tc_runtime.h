/* The interface between an emitted network and the machine that runs it.
 *
 * The controller (the core that runs main) owns memory and starts the cluster. In the cluster every core runs the
 * same function, and core 0 alone moves data. Functions that return int return 0 on success.
 *
 * tc_config.h gives TC_CORES, TC_TARGET_SIRACUSA or TC_TARGET_GAP9, the limits TC_DMA_MAX_BYTES, _ROW_BYTES and
 * _STRIDE_BYTES, and the capacities TC_L1_SIZE, TC_WEIGHT_MEMORY_SIZE and TC_L3_SIZE (0 leaves the L3 drivers
 * out). */
#ifndef TC_RUNTIME_H
#define TC_RUNTIME_H

#include <stdint.h>

#include "tc_chip.h"

#ifndef TC_STACK_BYTES
#define TC_STACK_BYTES 1536
#endif
#if TC_STACK_BYTES % 16
#error "TC_STACK_BYTES must be a multiple of 16"
#endif

/* How many DMA handles, and how many L3 handles, may be open at once. */
#define TC_MAX_HANDLES 6

/* Traffic that the cluster has issued. It stays 0 unless TC_COUNT is defined. */
typedef struct {
    unsigned long dma_bytes, dma_commands, l3_bytes;
} tc_counters_t;

#ifdef TC_COUNT
#define TC_COUNT_DMA(counters, bytes) ((counters).dma_bytes += (bytes), (counters).dma_commands++)
#define TC_COUNT_L3(counters, bytes) ((counters).l3_bytes += (bytes))
#else
#define TC_COUNT_DMA(counters, bytes) ((void)0)
#define TC_COUNT_L3(counters, bytes) ((void)0)
#endif

/* Each platform supplies tc_dma_t, tc_l3_t and TC_HOT, the linkage of the calls made once per tile. */
#if defined(TC_PLATFORM_HOST) || defined(TC_PLATFORM_QEMU)
#include "tc_emulated.h"
#elif defined(TC_PLATFORM_GVSOC)
#include "tc_gvsoc.h"
#elif defined(TC_PLATFORM_PMSIS)
#include "tc_pmsis.h"
#else
#error "define one of TC_PLATFORM_HOST, TC_PLATFORM_QEMU, TC_PLATFORM_GVSOC and TC_PLATFORM_PMSIS"
#endif

/* Attributes of static arrays in L2: `static const int8_t weights[64] TC_L2_CONST = {...};` */
#ifndef TC_L2_DATA
#define TC_L2_DATA __attribute__((aligned(8)))
#endif
#ifndef TC_L2_CONST
#define TC_L2_CONST __attribute__((aligned(8)))
#endif

/* ---- On the controller ---- */

/* Calls nest, so each network may open and close for itself. The last close frees all of L3. */
int tc_open(void);
void tc_close(void);

/* A word-aligned block, or NULL when L1 has no room. */
uint8_t *tc_l1_acquire(uint32_t bytes);
void tc_l1_release(uint8_t *block, uint32_t bytes);

/* Declares memory that transfers may touch, until the last tc_close. Only the host and QEMU check it. */
TC_HOT void tc_l2_region(const void *start, uint32_t bytes);

int tc_l3_acquire(uint32_t bytes, uint32_t *base);
/* Copies the first `bytes` of a file that the Makefile lists in IMAGES. */
int tc_l3_load(uint32_t address, const char *image_file, uint32_t bytes);
/* Copies part of such a file to L2. On a board it needs the L3 drivers. */
int tc_read_image(const char *image_file, uint32_t offset, void *to, uint32_t bytes);
void tc_l3_write(uint32_t address, const void *l2, uint32_t bytes);
void tc_l3_read(uint32_t address, void *l2, uint32_t bytes);

/* Runs `entry` on all TC_CORES cores and returns when all have finished. */
void tc_cluster_run(void (*entry)(void *arg, int core), void *arg);

/* Totals since the first tc_open. */
tc_counters_t tc_counters(void);

/* ---- On every cluster core ---- */

TC_HOT void tc_barrier(void);

/* ---- On cluster core 0 ---- */

/* Commands join the handle that was begun last. The L1 side is contiguous, and `bytes` is the total over all rows.
 * Waiting on a zeroed or finished handle does nothing. */
TC_HOT void tc_dma_begin(tc_dma_t *handle);
TC_HOT void tc_dma_in(tc_dma_t *handle, void *l1, const void *l2, uint32_t bytes);
TC_HOT void tc_dma_out(tc_dma_t *handle, const void *l1, void *l2, uint32_t bytes);
TC_HOT void tc_dma_in_2d(tc_dma_t *handle, void *l1, const void *l2, uint32_t bytes, uint32_t row_bytes,
                         uint32_t l2_stride);
TC_HOT void tc_dma_out_2d(tc_dma_t *handle, const void *l1, void *l2, uint32_t bytes, uint32_t row_bytes,
                          uint32_t l2_stride);
TC_HOT void tc_dma_wait(tc_dma_t *handle);

/* The same between L2 (contiguous) and L3, with no limit on length or stride. One row is `row_bytes == bytes`. */
void tc_l3_begin(tc_l3_t *handle);
void tc_l3_in(tc_l3_t *handle, void *l2, uint32_t address, uint32_t bytes, uint32_t row_bytes, uint32_t l3_stride);
void tc_l3_out(tc_l3_t *handle, const void *l2, uint32_t address, uint32_t bytes, uint32_t row_bytes,
               uint32_t l3_stride);
void tc_l3_wait(tc_l3_t *handle);

/* The cluster's timer; take differences within one tc_cluster_run. It is 0 unless TC_HAS_CYCLES is defined. */
TC_HOT uint32_t tc_cycles(void);

#endif
