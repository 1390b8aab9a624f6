/* Cores as coroutines that take turns, core 0 first, and switch at barriers. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tc_emulator.h"

typedef enum { RUNNING, AT_BARRIER, FINISHED } core_state_t;

int tc_current_core = TC_CONTROLLER;
static core_state_t states[TC_CORES];
static void (*task)(void *, int);
static void *task_argument;
static unsigned runs;

void tc_fail(const char *format, ...) {
    va_list values;
    printf("tilec runtime: ");
    va_start(values, format);
    vprintf(format, values);
    va_end(values);
    printf("\n");
    fflush(stdout);
    _Exit(EXIT_FAILURE);
}

void tc_require_core(int core, const char *call) {
    if (tc_current_core != core)
        tc_fail("%s may only be called on %s", call, core == TC_CONTROLLER ? "the controller" : "cluster core 0");
}

static void pause_core(core_state_t state) {
    states[tc_current_core] = state;
    tc_context_yield(tc_current_core);
}

/* A missing barrier after a wait shows only if the other cores run before the copy, and one before the next
 * command only if they run after it. Runs alternate between the two orders. */
void tc_let_other_cores_run(void) {
    if (runs % 2)
        pause_core(RUNNING);
}

void tc_core_main(void) {
    for (;;) {
        task(task_argument, tc_current_core);
        pause_core(FINISHED);
    }
}

void tc_barrier(void) {
    if (tc_current_core == TC_CONTROLLER)
        tc_fail("tc_barrier may only be called inside tc_cluster_run");
    pause_core(AT_BARRIER);
}

static void run_to_next_barrier(void) {
    for (int core = 0; core < TC_CORES; core++)
        states[core] = RUNNING;
    while (states[0] == RUNNING)
        for (tc_current_core = 0; tc_current_core < TC_CORES; tc_current_core++)
            if (states[tc_current_core] == RUNNING)
                tc_context_resume(tc_current_core);
    tc_current_core = TC_CONTROLLER;
    for (int core = 1; core < TC_CORES; core++)
        if (states[core] != states[0])
            tc_fail("deadlock: of cores 0 and %d, one waits at a barrier and the other has returned", core);
}

void tc_cluster_run(void (*entry)(void *arg, int core), void *arg) {
    tc_require_core(TC_CONTROLLER, __func__);
    tc_require_open(__func__);
    task = entry;
    task_argument = arg;
    runs++;
    do
        run_to_next_barrier();
    while (states[0] != FINISHED);
    for (int core = 0; core < TC_CORES; core++)
        tc_context_check_stack(core);
    tc_require_no_transfers();
    tc_require_no_jobs();
}

uint32_t tc_cycles(void) { return 0; }
