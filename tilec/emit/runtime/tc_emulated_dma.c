/* Transfers that punish a wrong schedule: a command poisons its destination at once and copies only at the wait,
 * and its source must not change in between. */
#include <stdlib.h>
#include <string.h>

#include "tc_emulator.h"
#include "tc_l3_queue.h"

#define POISON 0xA5

typedef struct {
    uint8_t *destination;
    const uint8_t *source;
    uint32_t rows, row_bytes, destination_stride, source_stride, source_hash;
} command_t;

/* The commands of one open handle. A ticket of 0 marks a free queue. */
typedef struct {
    uint32_t ticket, count, capacity;
    command_t *commands;
} queue_t;

typedef struct {
    uint32_t last_ticket;
    queue_t queues[TC_MAX_HANDLES];
} engine_t;

static engine_t dma, l3;
static int l3_requests_in_flight;

static queue_t *find_queue(engine_t *engine, uint32_t ticket) {
    for (int index = 0; index < TC_MAX_HANDLES; index++)
        if (engine->queues[index].ticket == ticket)
            return &engine->queues[index];
    return NULL;
}

static uint32_t begin(engine_t *engine, const char *call) {
    tc_require_core(0, call);
    queue_t *queue = find_queue(engine, 0);
    if (!queue)
        tc_fail("%s: more than %d handles are open", call, TC_MAX_HANDLES);
    return queue->ticket = ++engine->last_ticket;
}

static uint32_t hash_source(const command_t *command) {
    uint32_t hash = 0;
    for (size_t row = 0; row < command->rows; row++) {
        const uint8_t *source = command->source + row * command->source_stride;
        for (uint32_t index = 0; index < command->row_bytes; index++)
            hash = (hash ^ source[index]) * 16777619u;
    }
    return hash;
}

static queue_t *open_queue(engine_t *engine, const char *call, uint32_t ticket) {
    tc_require_core(0, call);
    queue_t *queue = ticket ? find_queue(engine, ticket) : NULL;
    if (!queue)
        tc_fail("%s: the handle is not open", call);
    return queue;
}

static uint32_t count_rows(const char *call, uint32_t bytes, uint32_t row_bytes) {
    if (bytes && (!row_bytes || bytes % row_bytes))
        tc_fail("%s: %lu bytes are not a multiple of the row of %lu", call, (unsigned long)bytes,
                (unsigned long)row_bytes);
    return bytes ? bytes / row_bytes : 0;
}

static uint64_t span_bytes(uint32_t rows, uint32_t row_bytes, uint32_t stride) {
    return rows ? (uint64_t)(rows - 1) * stride + row_bytes : 0;
}

/* `near` is the contiguous side and `far` the strided one. */
static void enqueue(queue_t *queue, int inward, const void *near, const void *far, uint32_t rows, uint32_t row_bytes,
                    uint32_t stride) {
    if (queue->count == queue->capacity) {
        queue->capacity = 2 * queue->capacity + 16;
        queue->commands = realloc(queue->commands, queue->capacity * sizeof(command_t));
        if (!queue->commands)
            tc_fail("out of memory");
    }
    command_t *command = &queue->commands[queue->count++];
    *command = inward ? (command_t){(uint8_t *)near, far, rows, row_bytes, row_bytes, stride, 0}
                      : (command_t){(uint8_t *)far, near, rows, row_bytes, stride, row_bytes, 0};
    command->source_hash = hash_source(command);
    for (size_t row = 0; row < rows; row++)
        memset(command->destination + row * command->destination_stride, POISON, row_bytes);
}

static void finish(engine_t *engine, const char *call, uint32_t *ticket) {
    tc_require_core(0, call);
    if (!*ticket)
        return;
    queue_t *queue = open_queue(engine, call, *ticket);
    tc_let_other_cores_run();
    for (uint32_t index = 0; index < queue->count; index++) {
        const command_t *command = &queue->commands[index];
        if (hash_source(command) != command->source_hash)
            tc_fail("%s: the source at %p changed while it was being copied", call, (const void *)command->source);
        for (size_t row = 0; row < command->rows; row++)
            memcpy(command->destination + row * command->destination_stride,
                   command->source + row * command->source_stride, command->row_bytes);
    }
    *ticket = queue->ticket = queue->count = 0;
}

void tc_require_no_transfers(void) {
    for (int index = 0; index < TC_MAX_HANDLES; index++)
        if (dma.queues[index].ticket || l3.queues[index].ticket)
            tc_fail("the cluster finished with a handle that was never waited for");
}

static void dma_command(const char *call, tc_dma_t *handle, int inward, const void *l1, const void *l2, uint32_t bytes,
                        uint32_t row_bytes, uint32_t stride) {
    queue_t *queue = open_queue(&dma, call, handle->ticket);
    if (handle->ticket != dma.last_ticket)
        tc_fail("%s: another handle was begun since this one; issue a handle's commands back to back", call);
    if (bytes > TC_DMA_MAX_BYTES)
        tc_fail("%s: %lu bytes exceed the limit of %lu", call, (unsigned long)bytes, (unsigned long)TC_DMA_MAX_BYTES);
    uint32_t rows = count_rows(call, bytes, row_bytes);
    tc_require_l1(call, l1, bytes);
    tc_require_l2(call, l2, span_bytes(rows, row_bytes, stride));
    enqueue(queue, inward, l1, l2, rows, row_bytes, stride);
    TC_COUNT_DMA(tc_traffic, bytes);
}

static void check_rows(const char *call, uint32_t row_bytes, uint32_t stride) {
    if (stride > TC_DMA_MAX_STRIDE_BYTES)
        tc_fail("%s: a stride of %lu bytes exceeds the limit of %lu", call, (unsigned long)stride,
                (unsigned long)TC_DMA_MAX_STRIDE_BYTES);
    if (row_bytes > TC_DMA_MAX_ROW_BYTES)
        tc_fail("%s: a row of %lu bytes exceeds the limit of %lu", call, (unsigned long)row_bytes,
                (unsigned long)TC_DMA_MAX_ROW_BYTES);
}

void tc_dma_begin(tc_dma_t *handle) { handle->ticket = begin(&dma, __func__); }

void tc_dma_in(tc_dma_t *handle, void *l1, const void *l2, uint32_t bytes) {
    dma_command(__func__, handle, 1, l1, l2, bytes, bytes, 0);
}

void tc_dma_out(tc_dma_t *handle, const void *l1, void *l2, uint32_t bytes) {
    dma_command(__func__, handle, 0, l1, l2, bytes, bytes, 0);
}

void tc_dma_in_2d(tc_dma_t *handle, void *l1, const void *l2, uint32_t bytes, uint32_t row_bytes, uint32_t l2_stride) {
    check_rows(__func__, row_bytes, l2_stride);
    dma_command(__func__, handle, 1, l1, l2, bytes, row_bytes, l2_stride);
}

void tc_dma_out_2d(tc_dma_t *handle, const void *l1, void *l2, uint32_t bytes, uint32_t row_bytes, uint32_t l2_stride) {
    check_rows(__func__, row_bytes, l2_stride);
    dma_command(__func__, handle, 0, l1, l2, bytes, row_bytes, l2_stride);
}

void tc_dma_wait(tc_dma_t *handle) { finish(&dma, __func__, &handle->ticket); }

static void check_l3_field(const char *field, uint32_t bytes) {
    if (bytes > TC_L3_MAX_BYTES)
        tc_fail("L3: a %s of %lu bytes exceeds the limit of %lu", field, (unsigned long)bytes,
                (unsigned long)TC_L3_MAX_BYTES);
}

static void start_request(uint32_t number, tc_l3_t *handle, int inward, const void *l2, uint32_t address,
                          uint32_t bytes, uint32_t row_bytes, uint32_t stride) {
    const char *call = inward ? "tc_l3_in" : "tc_l3_out";
    queue_t *queue = open_queue(&l3, call, handle->ticket);
    (void)number;
    if (++l3_requests_in_flight > TC_L3_MAX_REQUESTS)
        tc_fail("%s: more than %d requests are in flight", call, TC_L3_MAX_REQUESTS);
    check_l3_field("size", bytes);
    check_l3_field("stride", stride);
    uint32_t rows = count_rows(call, bytes, row_bytes);
    tc_require_l2(call, l2, bytes);
    enqueue(queue, inward, l2, tc_require_l3(call, address, span_bytes(rows, row_bytes, stride)), rows, row_bytes, stride);
    TC_COUNT_L3(tc_traffic, bytes);
}

/* Its bytes still move only at its handle's wait, which is all that a schedule may rely on. */
static void finish_request(uint32_t number) {
    (void)number;
    l3_requests_in_flight--;
}

static void copy_now(int inward, const void *l2, uint32_t address, uint32_t bytes) {
    const char *call = inward ? "tc_l3_read" : "tc_l3_write";
    tc_require_core(TC_CONTROLLER, call);
    check_l3_field("size", bytes);
    uint8_t *far = tc_require_l3(call, address, bytes);
    memcpy(inward ? (void *)l2 : far, inward ? far : l2, bytes);
}

void tc_l3_begin(tc_l3_t *handle) { *handle = (tc_l3_t){begin(&l3, __func__), finished_requests}; }

void tc_l3_in(tc_l3_t *handle, void *l2, uint32_t address, uint32_t bytes, uint32_t row_bytes, uint32_t l3_stride) {
    issue(handle, 1, l2, address, bytes, row_bytes, l3_stride);
}

void tc_l3_out(tc_l3_t *handle, const void *l2, uint32_t address, uint32_t bytes, uint32_t row_bytes,
               uint32_t l3_stride) {
    issue(handle, 0, l2, address, bytes, row_bytes, l3_stride);
}

void tc_l3_wait(tc_l3_t *handle) {
    if (handle->ticket)
        finish_through(handle->last_request);
    finish(&l3, __func__, &handle->ticket);
}
