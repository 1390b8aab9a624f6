/* One misuse of the runtime per value of FAULT. With `nothing`, the same program is correct. */
#include <stdio.h>
#include <string.h>

#include "tc_runtime.h"

#define TEXT(name) #name
#define NAME(name) TEXT(name)
#define IS(name) (strcmp(fault, #name) == 0)

/* GAP9's simulator executes the zeros that clang traps with. */
#ifdef __riscv
#define TRAP() __asm__ volatile(".4byte 0xFFFFFFFF")
#else
#define TRAP() __builtin_trap()
#endif

enum { L1_BYTES = 1024, L2_BYTES = 2048, L3_BYTES = 256 };

static const char *volatile fault = NAME(FAULT);
static uint8_t l2[L2_BYTES] TC_L2_DATA, undeclared[16] TC_L2_DATA;
uint32_t l3;
static volatile uint8_t seen;

static __attribute__((noinline)) void use_stack(void) {
    volatile uint8_t frame[TC_STACK_BYTES + 256];
    for (unsigned index = 0; index < sizeof frame; index++)
        frame[index] = 1;
}

static void transfers(uint8_t *l1) {
    tc_dma_t handle = {0}, others[TC_MAX_HANDLES];
    if (!IS(unopened_handle))
        tc_dma_begin(&handle);
    for (int index = 0; index < (IS(seven_handles) ? TC_MAX_HANDLES : IS(interleaved)); index++)
        tc_dma_begin(&others[index]);
    tc_dma_in(&handle, l1 + L1_BYTES - 16 + IS(past_l1), IS(undeclared_l2) ? undeclared : l2, 16);
    tc_dma_in(&handle, l1, l2, TC_DMA_MAX_BYTES + IS(too_long));
    tc_dma_in_2d(&handle, l1 + 512, l2, TC_DMA_MAX_ROW_BYTES + IS(long_row), TC_DMA_MAX_ROW_BYTES + IS(long_row), 0);
    tc_dma_out_2d(&handle, l1 + 768, l2 + 1024, 16 + IS(ragged), 8, 1016 + IS(past_l2));
    tc_dma_in_2d(&handle, l1 + 900, l2, 8, 8, TC_DMA_MAX_STRIDE_BYTES + IS(long_stride));
    if (IS(source_changed))
        l2[3]++;
    if (IS(early_read))
        seen = l1[0];
    if (!IS(never_waited))
        tc_dma_wait(&handle);
#ifndef TC_LACKS_L3
    tc_l3_t far;
    tc_l3_begin(&far);
    tc_l3_in(&far, l2 + 600, l3, 16, 8, L3_BYTES - 8 + IS(past_l3));
    tc_l3_wait(&far);
#endif
}

static void work(void *arg, int core) {
    uint8_t *l1 = arg;
    tc_dma_t handle;
    if (core == 0)
        transfers(l1);
    if (core == 1 && IS(wrong_core))
        tc_dma_begin(&handle);
    if (core == 1 && IS(missing_barrier))
        seen = l1[0];
    if (!(core == 1 && IS(skipped_barrier)))
        tc_barrier();
    if (core == 0 && IS(stack_overflow))
        use_stack();
    if (core == 1 && IS(kernel_overrun))
        l1[L1_BYTES] = 1;
    if (core == 1 && IS(trap))
        TRAP();
}

int main(void) {
    if (tc_open())
        return 2;
#ifndef TC_LACKS_L3
    if (tc_l3_acquire(L3_BYTES, &l3))
        return 2;
    if (IS(missing_image) && tc_l3_load(l3, "absent.bin", 1))
        return 3;
    if (IS(short_image) && tc_l3_load(l3, "short.bin", L3_BYTES))
        return 3;
#endif
    uint8_t *l1 = tc_l1_acquire(L1_BYTES);
    tc_l2_region(l2, sizeof l2);
    tc_cluster_run(work, l1);
    tc_l1_release(l1, L1_BYTES - IS(wrong_release));
    tc_close();
    printf("seen 0x%x\n", seen);
    return IS(exit_status) ? 7 : seen != 0;
}
