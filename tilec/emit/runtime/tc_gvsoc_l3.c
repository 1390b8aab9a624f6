/* Bare-metal Siracusa's HyperRAM, through the uDMA's queue. */
#include <stdio.h>
#include <string.h>

#include "tc_runtime.h"

#ifndef TC_LACKS_L3

#define UDMA_CLOCKS TC_REGISTER(0x1A102000)
#define HYPER_CLOCK (1u << 4)
#define HYPER 0x1A102280
#define HYPER_RECEIVE (HYPER + 0x00)
#define HYPER_SEND (HYPER + 0x0C)
#define HYPER_MODE TC_REGISTER(HYPER + 0x18)
#define HYPER_ADDRESS TC_REGISTER(HYPER + 0x1C)
#define HYPER_STATUS TC_REGISTER(HYPER + 0x24)
#define HYPER_2D TC_REGISTER(HYPER + 0x28)
#define HYPER_ROW_BYTES TC_REGISTER(HYPER + 0x2C)
#define HYPER_STRIDE TC_REGISTER(HYPER + 0x30)
#define HYPER_LATENCY TC_REGISTER(HYPER + 0x104)
#define HYPER_DOUBLE_LATENCY TC_REGISTER(HYPER + 0x108)
#define MODE_LINEAR 1u
#define MODE_READ 4u
#define CHANNEL_START_WORDS 0x14u
#define LATENCY_CYCLES 6
#define RAM_BYTES (8u << 20)

#include "tc_l3_calls.h"

static uint32_t used_bytes;

static uint32_t pending_commands(void) { return HYPER_STATUS >> 1 & 0xFF; }

static void push_command(int inward, const void *l2, uint32_t address, uint32_t bytes, uint32_t row_bytes,
                         uint32_t stride) {
    uint32_t channel = inward ? HYPER_RECEIVE : HYPER_SEND;
    TC_COMPILER_FENCE();
    HYPER_MODE = MODE_LINEAR | (inward ? MODE_READ : 0);
    HYPER_ADDRESS = address;
    HYPER_2D = row_bytes != bytes;
    HYPER_ROW_BYTES = row_bytes;
    HYPER_STRIDE = stride;
    TC_REGISTER(channel) = (uint32_t)l2;
    TC_REGISTER(channel + 4) = bytes;
    TC_REGISTER(channel + 8) = CHANNEL_START_WORDS;
}

static void wait_until_pending(uint32_t commands) {
    while (pending_commands() > commands) {
    }
    TC_COMPILER_FENCE();
}

static void start_request(uint32_t number, tc_l3_t *handle, int inward, const void *l2, uint32_t address,
                          uint32_t bytes, uint32_t row_bytes, uint32_t stride) {
    (void)number;
    (void)handle;
    push_command(inward, l2, address, bytes, row_bytes, stride);
}

static void finish_request(uint32_t number) { wait_until_pending(started_requests - number - 1); }

static void copy_now(int inward, const void *l2, uint32_t address, uint32_t bytes) {
    push_command(inward, l2, address, bytes, bytes, 0);
    wait_until_pending(0);
}

void tc_l3_reset(void) {
    used_bytes = 0;
    UDMA_CLOCKS |= HYPER_CLOCK;
    HYPER_LATENCY = LATENCY_CYCLES;
    HYPER_DOUBLE_LATENCY = 1;
}

int tc_l3_acquire(uint32_t bytes, uint32_t *base) {
    if (bytes > (TC_L3_SIZE < RAM_BYTES ? TC_L3_SIZE : RAM_BYTES) - used_bytes)
        return -1;
    *base = used_bytes;
    used_bytes += bytes;
    return 0;
}

int tc_l3_load(uint32_t address, const char *image_file, uint32_t bytes) {
    uint32_t chunk[512];
    for (uint32_t done = 0; done < bytes; done += sizeof chunk) {
        uint32_t count = bytes - done < sizeof chunk ? bytes - done : sizeof chunk;
        if (tc_read_image(image_file, done, chunk, count)) {
            printf("tilec runtime: cannot read %lu bytes from %s\n", (unsigned long)bytes, image_file);
            return -1;
        }
        tc_l3_write(address + done, chunk, count);
    }
    return 0;
}

#endif
