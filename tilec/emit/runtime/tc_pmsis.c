/* The cluster and L1 through PMSIS. The runtime opens the cluster device and owns it until the last tc_close. */
#include <stdio.h>

#include "tc_runtime.h"

/* For the SDK's frames beneath the entry function. */
#define SDK_STACK_BYTES 64
/* Kernels load whole words, so they may read a little past their last byte. */
#define SPARE_BYTES 4

typedef struct {
    void (*entry)(void *, int);
    void *argument;
} job_t;

/* tc_pmsis_l3.c replaces this, where L3 is used. */
__attribute__((weak)) void tc_l3_close(void) {}

/* Counting in L1 is cheap, but closing the cluster loses L1. */
PI_L1 tc_counters_t tc_traffic;
static tc_counters_t traffic_at_close;
static struct pi_device cluster;
static struct pi_cluster_conf cluster_configuration;
static int open_count;
static uint32_t l1_used_bytes;

int tc_open(void) {
    if (!open_count) {
        pi_cluster_conf_init(&cluster_configuration);
        pi_open_from_conf(&cluster, &cluster_configuration);
        if (pi_cluster_open(&cluster))
            return -1;
        tc_traffic = (tc_counters_t){0, 0, 0};
    }
    open_count++;
    return 0;
}

void tc_close(void) {
    if (--open_count)
        return;
    traffic_at_close = tc_traffic;
    tc_l3_close();
    pi_cluster_close(&cluster);
}

tc_counters_t tc_counters(void) { return open_count ? tc_traffic : traffic_at_close; }

uint8_t *tc_l1_acquire(uint32_t bytes) {
    uint8_t *block = bytes <= TC_L1_SIZE - l1_used_bytes ? pi_cl_l1_malloc(&cluster, bytes + SPARE_BYTES) : NULL;
    if (block)
        l1_used_bytes += bytes;
    return block;
}

void tc_l1_release(uint8_t *block, uint32_t bytes) {
    pi_cl_l1_free(&cluster, block, bytes + SPARE_BYTES);
    l1_used_bytes -= bytes;
}

static void run_core(void *argument) {
    const job_t *job = argument;
    job->entry(job->argument, pi_core_id());
}

/* The GAP SDK lets only the core that runs the task start the cluster's timer. */
static void fork_cores(void *job) {
    pi_perf_conf(1 << PI_PERF_CYCLES);
    pi_perf_start();
    pi_cl_team_fork(TC_CORES, run_core, job);
}

void tc_cluster_run(void (*entry)(void *arg, int core), void *arg) {
    static job_t job;
    static struct pi_cluster_task task;
    job = (job_t){entry, arg};
    pi_cluster_task(&task, fork_cores, &job);
#ifdef TC_TARGET_SIRACUSA
    /* Here core 0 also runs the task; on GAP9 a ninth core does, on a stack of its own. */
    task.stack_size = TC_STACK_BYTES + SDK_STACK_BYTES;
#endif
    task.slave_stack_size = TC_STACK_BYTES + SDK_STACK_BYTES;
    if (pi_cluster_send_task_to_cl(&cluster, &task)) {
        printf("tilec runtime: L1 has no room for the cluster's stacks; plan with a smaller --l1\n");
        pmsis_exit(1);
    }
}
