/* Coroutines on rv32, and files through semihosting. */
#include <fcntl.h>
#include <unistd.h>

#include "tc_emulator.h"

/* The software DMA needs stack that the chip's does not. */
#define EMULATION_BYTES 192
/* An overflow lands here and is reported, instead of corrupting another core. */
#define GUARD_WORDS 4096
#define STACK_WORDS (GUARD_WORDS + (TC_STACK_BYTES + EMULATION_BYTES) / 4)
#define CANARY 0x5AFEC0DEu

typedef struct {
    void (*return_address)(void);
    uint32_t *stack_pointer;
    uint32_t saved[12], saved_floats[12];
} context_t;

static context_t controller, cores[TC_CORES];
static uint32_t stacks[TC_CORES][STACK_WORDS] __attribute__((aligned(16)));

void tc_switch_context(context_t *from, const context_t *to);
__asm__(".pushsection .text.tc_switch_context, \"ax\"\n"
        "tc_switch_context:\n"
        "  sw ra, 0(a0)\n"
        "  sw sp, 4(a0)\n"
        "  lw ra, 0(a1)\n"
        "  lw sp, 4(a1)\n"
        "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n"
        "  sw s\\n, 8 + 4 * \\n(a0)\n"
        "  lw s\\n, 8 + 4 * \\n(a1)\n"
#ifdef __riscv_flen
        "  fsw fs\\n, 56 + 4 * \\n(a0)\n"
        "  flw fs\\n, 56 + 4 * \\n(a1)\n"
#endif
        "  .endr\n"
        "  ret\n"
        ".popsection");

void tc_context_resume(int core) {
    if (!cores[core].stack_pointer) {
        for (int word = 0; word < GUARD_WORDS; word++)
            stacks[core][word] = CANARY;
        cores[core].return_address = tc_core_main;
        cores[core].stack_pointer = stacks[core] + STACK_WORDS;
    }
    tc_switch_context(&controller, &cores[core]);
}

void tc_context_yield(int core) { tc_switch_context(&cores[core], &controller); }

void tc_context_check_stack(int core) {
    for (int word = 0; word < GUARD_WORDS; word++)
        if (stacks[core][word] != CANARY)
            tc_fail("core %d overflowed its stack; build with STACK_BYTES=%d or more", core,
                    TC_STACK_BYTES + (GUARD_WORDS - word + 3) / 4 * 16);
}

int tc_read_image(const char *path, uint32_t offset, void *destination, uint32_t bytes) {
    int file = open(path, O_RDONLY);
    if (file < 0)
        return -1;
    ssize_t read_bytes = lseek(file, offset, SEEK_SET) < 0 ? -1 : read(file, destination, bytes);
    close(file);
    return read_bytes == (ssize_t)bytes ? 0 : -1;
}
