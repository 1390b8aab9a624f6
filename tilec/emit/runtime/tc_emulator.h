/* What the parts of the software cluster share. Networks do not include this file. */
#ifndef TC_EMULATOR_H
#define TC_EMULATOR_H

#include "tc_runtime.h"

#define TC_CONTROLLER (-1)

/* tc_emulated_cluster.c */
extern int tc_current_core;
void tc_fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
void tc_require_core(int core, const char *call);
void tc_let_other_cores_run(void);
void tc_core_main(void);

/* tc_emulated_memory.c */
void tc_require_open(const char *call);
void tc_require_l1(const char *call, const void *start, uint64_t bytes);
void tc_require_l2(const char *call, const void *start, uint64_t bytes);
uint8_t *tc_require_l3(const char *call, uint32_t address, uint64_t bytes);
uint8_t *tc_at_l1_address(uint32_t address, uint32_t bytes);
const uint8_t *tc_at_weight_address(uint32_t address);
extern tc_counters_t tc_traffic;

/* tc_emulated_accelerator.c */
void tc_require_no_jobs(void);

/* tc_emulated_dma.c */
void tc_require_no_transfers(void);

/* tc_host.c or tc_qemu.c. A core's first resume enters tc_core_main, which never returns. */
void tc_context_resume(int core);
void tc_context_yield(int core);
void tc_context_check_stack(int core);

#endif
