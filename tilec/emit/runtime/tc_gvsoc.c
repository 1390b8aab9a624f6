/* Bare metal: console, exit, L1 and the cluster's life. It sets no clocks or power, as GVSoC needs none. */
#include <stdio.h>
#include <unistd.h>

#include "tc_runtime.h"

#define EXIT_STATUS TC_REGISTER(0x1A1040A0)
#define CONTROLLER_UNMASK TC_REGISTER(TC_CONTROLLER_INTERRUPT_UNIT + 0x04)
#define CONTROLLER_RAISE TC_REGISTER(TC_CONTROLLER_INTERRUPT_UNIT + 0x10)
#define CONTROLLER_CLEAR TC_REGISTER(TC_CONTROLLER_INTERRUPT_UNIT + 0x14)
#define CLUSTER_FETCH_ENABLE TC_REGISTER(0x10200008)
#define CLUSTER_BOOT_ADDRESS(core) TC_REGISTER(0x10200040 + 4 * (core))
#define CLUSTER_TIMER_CONTROL TC_REGISTER(0x10200400)
#define CLUSTER_RAISE_START TC_REGISTER(0x10200E00)
#define CLUSTER_CACHE_ENABLE TC_REGISTER(0x10201400)
#define EVENT_MASK TC_REGISTER(TC_EVENT_UNIT)
#define EVENT_WAIT 0x03C
#define BARRIER_ARRIVALS TC_REGISTER(TC_EVENT_UNIT + 0x200)
#define BARRIER_TARGETS TC_REGISTER(TC_EVENT_UNIT + 0x20C)
#define START_EVENT (1u << 0)
#define BARRIER_EVENT (1u << 16)
#define TIMER_RESET_AND_RUN 3
#define ALL_CORES ((1u << TC_CORES) - 1)

#define STACK_BOTTOM(core) (TC_L1_END - (TC_CORES - (core)) * TC_STACK_BYTES)
#define CANARY 0x5AFEC0DEu
#define CANARY_WORDS 4
#define IN_L1 __attribute__((section(".l1")))

extern uint8_t __l1_free_start[];
void _start(void);
void tc_core_main(int core);
void tc_report_trap(unsigned long hart, unsigned long cause, unsigned long address);

/* tc_gvsoc_l3.c replaces this, where there is an L3. */
__attribute__((weak)) void tc_l3_reset(void) {}

uint32_t tc_stack_tops[TC_CORES];
tc_counters_t tc_traffic IN_L1;
static void (*volatile task)(void *, int) IN_L1;
static void *volatile task_argument IN_L1;
static volatile int cluster_busy;
static int open_count, l1_blocks;
static uint32_t l1_used_bytes;

static int put_character(char character, FILE *file) {
    uint32_t hart;
    (void)file;
    __asm__("csrr %0, mhartid" : "=r"(hart));
    TC_REGISTER(TC_CONSOLE + hart / 32 * 128 + hart % 32 * 8) = (uint8_t)character;
    return (uint8_t)character;
}

static FILE console = FDEV_SETUP_STREAM(put_character, NULL, NULL, _FDEV_SETUP_WRITE);
FILE *const stdout = &console, *const stderr = &console;

/* GVSoC's launcher passes on the low byte only. */
void _exit(int status) {
    EXIT_STATUS = 0x80000000u | (status & 0xFF ? status & 0xFF : status != 0);
    for (;;) {
    }
}

static void check_stack(int core) {
    for (int word = 0; word < CANARY_WORDS; word++)
        if (TC_REGISTER(STACK_BOTTOM(core) + 4 * word) != CANARY) {
            printf("tilec runtime: core %d overflowed its stack; build with STACK_BYTES above %d\n", core,
                   TC_STACK_BYTES);
            _exit(1);
        }
}

void tc_report_trap(unsigned long hart, unsigned long cause, unsigned long address) {
    if (hart == TC_CONTROLLER_HART) {
        printf("tilec runtime: trap %lu at 0x%lx on the controller%s\n", cause, address,
               TC_CONTROLLER_HAS_FPU ? "" : ", which has no FPU");
    } else {
        printf("tilec runtime: trap %lu at 0x%lx on core %lu\n", cause, address, hart);
        for (int core = 0; core < TC_CORES; core++)
            check_stack(core);
    }
    _exit(1);
}

static void sleep_until_started(void) {
    EVENT_MASK = START_EVENT;
    while (!cluster_busy)
        TC_SLEEP_ON(EVENT_WAIT);
    EVENT_MASK = BARRIER_EVENT;
}

void tc_core_main(int core) {
    EVENT_MASK = BARRIER_EVENT;
    if (core == 0) {
        /* Only a cluster core may set up the barrier, so core 0 starts the others. */
        BARRIER_ARRIVALS = ALL_CORES;
        BARRIER_TARGETS = ALL_CORES;
        CLUSTER_TIMER_CONTROL = TIMER_RESET_AND_RUN;
        CLUSTER_FETCH_ENABLE = ALL_CORES;
    }
    for (;;) {
        if (core == 0)
            sleep_until_started();
        tc_barrier();
        task(task_argument, core);
        check_stack(core);
        tc_barrier();
        if (core == 0) {
            cluster_busy = 0;
            CONTROLLER_RAISE = 1;
        }
    }
}

static void boot_cluster(void) {
    for (int core = 0; core < TC_CORES; core++) {
        tc_stack_tops[core] = STACK_BOTTOM(core + 1);
        for (int word = 0; word < CANARY_WORDS; word++)
            TC_REGISTER(STACK_BOTTOM(core) + 4 * word) = CANARY;
        CLUSTER_BOOT_ADDRESS(core) = (uint32_t)_start;
    }
    CONTROLLER_UNMASK = 1;
    CLUSTER_CACHE_ENABLE = 0xFFFFFFFF;
    TC_COMPILER_FENCE();
    CLUSTER_FETCH_ENABLE = 1;
}

int tc_open(void) {
    if (!tc_stack_tops[0])
        boot_cluster();
    if (!open_count++) {
        tc_traffic = (tc_counters_t){0, 0, 0};
        tc_l3_reset();
    }
    return 0;
}

void tc_close(void) { open_count--; }

void tc_cluster_run(void (*entry)(void *arg, int core), void *arg) {
    task = entry;
    task_argument = arg;
    TC_COMPILER_FENCE();
    cluster_busy = 1;
    CLUSTER_RAISE_START = 1;
    while (cluster_busy) {
        __asm__ volatile("wfi" ::: "memory");
        CONTROLLER_CLEAR = 1;
    }
    TC_COMPILER_FENCE();
}

tc_counters_t tc_counters(void) { return tc_traffic; }

static uint32_t whole_words(uint32_t bytes) { return (bytes + 3) & ~3u; }

/* Blocks stack up. One that is released out of order becomes free when all the others are. */
uint8_t *tc_l1_acquire(uint32_t bytes) {
    uint8_t *block = __l1_free_start + l1_used_bytes;
    if (bytes > TC_L1_SIZE || l1_used_bytes + bytes > TC_L1_SIZE || (uint32_t)block + bytes > STACK_BOTTOM(0))
        return NULL;
    l1_used_bytes += whole_words(bytes);
    l1_blocks++;
    return block;
}

void tc_l1_release(uint8_t *block, uint32_t bytes) {
    if (!--l1_blocks)
        l1_used_bytes = 0;
    else if (block + whole_words(bytes) == __l1_free_start + l1_used_bytes)
        l1_used_bytes -= whole_words(bytes);
}
