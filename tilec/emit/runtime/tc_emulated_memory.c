/* The memories as lists of blocks that every transfer and every job is checked against. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tc_emulator.h"

/* Fresh memory is not zero on a chip either. */
#define UNWRITTEN 0x57
#define L1_ORIGIN 0x10000000u
#define WEIGHT_MEMORY_ORIGIN 0x10800000u
/* Where the accelerator counts its weights' addresses from. */
#define WEIGHT_PORT_ORIGIN 0x10400000u

typedef struct block {
    struct block *next;
    uintptr_t start;
    uint32_t bytes;
    uint8_t *storage; /* NULL for a region, which the program owns. */
    uint32_t address; /* On the chip, where the accelerator reaches it. */
} block_t;

tc_counters_t tc_traffic;
static block_t *l1_blocks, *l2_regions, *l3_blocks, *weight_regions;
static uint32_t l1_free_bytes = TC_L1_SIZE, l3_free_bytes = TC_L3_SIZE;
static int open_count;

static uint8_t *allocate_unwritten(uint32_t bytes) {
    uint8_t *storage = malloc(bytes ? bytes : 1);
    return storage ? memset(storage, UNWRITTEN, bytes) : NULL;
}

static void add_block(block_t **list, uintptr_t start, uint32_t bytes, uint8_t *storage) {
    block_t *block = malloc(sizeof *block);
    if (!block)
        tc_fail("out of memory");
    *block = (block_t){*list, start, bytes, storage, *list ? (*list)->address + (*list)->bytes : 0};
    *list = block;
}

static void remove_block(block_t **link) {
    block_t *block = *link;
    *link = block->next;
    free(block->storage);
    free(block);
}

static const block_t *find_block(const block_t *block, uintptr_t start, uint64_t bytes) {
    while (block && (start < block->start || start - block->start > block->bytes ||
                     bytes > block->bytes - (start - block->start)))
        block = block->next;
    return block;
}

void tc_require_open(const char *call) {
    if (!open_count)
        tc_fail("%s needs tc_open first", call);
}

void tc_require_l1(const char *call, const void *start, uint64_t bytes) {
    if (!find_block(l1_blocks, (uintptr_t)start, bytes))
        tc_fail("%s: %lu bytes at %p are outside the acquired L1", call, (unsigned long)bytes, start);
}

void tc_require_l2(const char *call, const void *start, uint64_t bytes) {
    if (!find_block(l2_regions, (uintptr_t)start, bytes))
        tc_fail("%s: %lu bytes at %p are outside every tc_l2_region", call, (unsigned long)bytes, start);
}

uint8_t *tc_require_l3(const char *call, uint32_t address, uint64_t bytes) {
    const block_t *block = find_block(l3_blocks, address, bytes);
    if (!block)
        tc_fail("%s: %lu bytes at %lu are outside the acquired L3", call, (unsigned long)bytes, (unsigned long)address);
    return block->storage + (address - block->start);
}

uint32_t tc_chip_address(const void *pointer) {
    const block_t *in_l1 = find_block(l1_blocks, (uintptr_t)pointer, 1);
    const block_t *block = in_l1 ? in_l1 : find_block(weight_regions, (uintptr_t)pointer, 1);
    if (!block)
        tc_fail("the accelerator cannot reach %p", pointer);
    return (in_l1 ? L1_ORIGIN : WEIGHT_MEMORY_ORIGIN) + block->address + ((uintptr_t)pointer - block->start);
}

static uint8_t *at_address(const block_t *block, uint32_t address, uint32_t bytes, const char *memory) {
    for (; block; block = block->next)
        if (address >= block->address && (uint64_t)address + bytes <= block->address + block->bytes)
            return (uint8_t *)block->start + (address - block->address);
    tc_fail("the accelerator: byte %ld lies outside the acquired %s", (long)(int32_t)address, memory);
}

uint8_t *tc_at_l1_address(uint32_t address, uint32_t bytes) {
    return at_address(l1_blocks, address - L1_ORIGIN, bytes, "L1");
}

const uint8_t *tc_at_weight_address(uint32_t address) {
    return at_address(weight_regions, address + WEIGHT_PORT_ORIGIN - WEIGHT_MEMORY_ORIGIN, 1, "weight memory");
}

int tc_weight_region(uint8_t *start, uint32_t bytes) {
    if (!find_block(weight_regions, (uintptr_t)start, bytes))
        add_block(&weight_regions, (uintptr_t)start, bytes, NULL);
    if (weight_regions->address + weight_regions->bytes <= TC_WEIGHT_MEMORY_SIZE)
        return 0;
    remove_block(&weight_regions);
    return -1;
}

int tc_open(void) {
    if (!open_count++)
        tc_traffic = (tc_counters_t){0, 0, 0};
    return 0;
}

void tc_close(void) {
    tc_require_open(__func__);
    if (--open_count)
        return;
    while (l2_regions)
        remove_block(&l2_regions);
    while (weight_regions)
        remove_block(&weight_regions);
    while (l3_blocks)
        remove_block(&l3_blocks);
    l3_free_bytes = TC_L3_SIZE;
}

tc_counters_t tc_counters(void) { return tc_traffic; }

uint8_t *tc_l1_acquire(uint32_t bytes) {
    tc_require_open(__func__);
    uint8_t *storage = bytes <= l1_free_bytes ? allocate_unwritten(bytes) : NULL;
    if (storage) {
        add_block(&l1_blocks, (uintptr_t)storage, bytes, storage);
        l1_free_bytes -= bytes;
    }
    return storage;
}

void tc_l1_release(uint8_t *block, uint32_t bytes) {
    block_t **link = &l1_blocks;
    while (*link && ((*link)->storage != block || (*link)->bytes != bytes))
        link = &(*link)->next;
    if (!*link)
        tc_fail("tc_l1_release: no block of %lu bytes was acquired at %p", (unsigned long)bytes, (void *)block);
    remove_block(link);
    l1_free_bytes += bytes;
}

void tc_l2_region(const void *start, uint32_t bytes) {
    if (!find_block(l2_regions, (uintptr_t)start, bytes))
        add_block(&l2_regions, (uintptr_t)start, bytes, NULL);
}

int tc_l3_acquire(uint32_t bytes, uint32_t *base) {
    tc_require_open(__func__);
    uint8_t *storage = bytes <= l3_free_bytes ? allocate_unwritten(bytes) : NULL;
    if (!storage)
        return -1;
    *base = TC_L3_SIZE - l3_free_bytes;
    add_block(&l3_blocks, *base, bytes, storage);
    l3_free_bytes -= bytes;
    return 0;
}

int tc_l3_load(uint32_t address, const char *image_file, uint32_t bytes) {
    tc_require_core(TC_CONTROLLER, __func__);
    uint8_t *l3 = tc_require_l3(__func__, address, bytes);
    if (tc_read_image(image_file, 0, l3, bytes) == 0)
        return 0;
    printf("tilec runtime: cannot read %lu bytes from %s\n", (unsigned long)bytes, image_file);
    return -1;
}
