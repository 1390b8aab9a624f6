/* Coroutines and files on a POSIX host. */
#define _XOPEN_SOURCE 600
#include <stdio.h>
#include <ucontext.h>

#include "tc_emulator.h"

/* macOS deprecates ucontext but keeps it. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#ifdef TC_SANITIZE
#include <sanitizer/common_interface_defs.h>
#endif

/* Host frames say nothing about the chip's, so TC_STACK_BYTES is checked under QEMU instead. */
#define HOST_STACK_BYTES (1024 * 1024)

typedef struct {
    ucontext_t registers;
    const void *stack;
    size_t stack_bytes;
    void *sanitizer_state;
} context_t;

static context_t controller, cores[TC_CORES];
static uint8_t stacks[TC_CORES][HOST_STACK_BYTES] __attribute__((aligned(64)));

static void announce_arrival(context_t *self) {
#ifdef TC_SANITIZE
    if (self == &controller)
        __sanitizer_finish_switch_fiber(self->sanitizer_state, NULL, NULL);
    else
        __sanitizer_finish_switch_fiber(self->sanitizer_state, &controller.stack, &controller.stack_bytes);
#else
    (void)self;
#endif
}

/* AddressSanitizer's swapcontext warns and forgets the stack's red zones; this pair of calls does neither. */
static void switch_context(context_t *from, context_t *to) {
    volatile int resumed = 0;
    getcontext(&from->registers);
    if (!resumed) {
        resumed = 1;
#ifdef TC_SANITIZE
        __sanitizer_start_switch_fiber(&from->sanitizer_state, to->stack, to->stack_bytes);
#endif
        setcontext(&to->registers);
    }
    announce_arrival(from);
}

static void enter_core(void) {
    announce_arrival(&cores[tc_current_core]);
    tc_core_main();
}

static void create_context(int core) {
    getcontext(&cores[core].registers);
    cores[core].stack = cores[core].registers.uc_stack.ss_sp = stacks[core];
    cores[core].stack_bytes = cores[core].registers.uc_stack.ss_size = HOST_STACK_BYTES;
    makecontext(&cores[core].registers, enter_core, 0);
}

void tc_context_resume(int core) {
    if (!cores[core].stack)
        create_context(core);
    switch_context(&controller, &cores[core]);
}

void tc_context_yield(int core) { switch_context(&cores[core], &controller); }

void tc_context_check_stack(int core) { (void)core; }

int tc_read_image(const char *path, uint32_t offset, void *destination, uint32_t bytes) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return -1;
    size_t read_bytes = fseek(file, offset, SEEK_SET) ? 0 : fread(destination, 1, bytes, file);
    fclose(file);
    return read_bytes == bytes ? 0 : -1;
}
