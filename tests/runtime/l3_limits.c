/* Transfers that are too long, too far apart and too many for the uDMA, which the runtime must split and pace. */
#include <stdio.h>
#include <string.h>

#include "tc_runtime.h"

enum { LONG = (1 << 20) + 6, FAR = (1 << 20) + 64, HALF = LONG / 2, L3_BYTES = 3 * FAR, MANY = 9, MARKS = 16 };

typedef struct {
    uint32_t rows, row_bytes, stride;
} shape_t;

static const shape_t shapes[] = {{1, LONG, 0}, {2, HALF, HALF + 5}, {3, 10, FAR}, {MANY, 8, 100}};
static uint8_t l2[LONG] TC_L2_DATA;
static uint32_t l3;
static int inward;

static void move(void *arg, int core) {
    const shape_t *shape = arg;
    uint32_t calls = shape->rows == MANY ? MANY : 1, bytes = shape->rows / calls * shape->row_bytes;
    tc_l3_t handle;
    if (core != 0)
        return;
    tc_l3_begin(&handle);
    for (uint32_t call = 0; call < calls; call++)
        if (inward)
            tc_l3_in(&handle, l2 + call * bytes, l3 + call * shape->stride, bytes, shape->row_bytes, shape->stride);
        else
            tc_l3_out(&handle, l2 + call * bytes, l3 + call * shape->stride, bytes, shape->row_bytes, shape->stride);
    tc_l3_wait(&handle);
}

/* A simulator is too slow to check every byte. These lie at both ends, and so on both sides of the 20 bits. */
static uint32_t place_of(int mark, uint32_t bytes) { return mark < MARKS / 4 ? (uint32_t)mark : bytes - MARKS + mark; }

static int round_trip(const shape_t *shape, uint8_t first) {
    uint32_t bytes = shape->rows * shape->row_bytes;
    int errors = 0;
    for (int mark = 0; mark < MARKS; mark++)
        l2[place_of(mark, bytes)] = first + mark;
    inward = 0;
    tc_cluster_run(move, (void *)shape);
    for (int mark = 0; mark < MARKS; mark++) {
        uint32_t place = place_of(mark, bytes);
        tc_l3_read(l3 + place / shape->row_bytes * shape->stride + place % shape->row_bytes, l2 + place, 1);
        errors += l2[place] != first + mark;
        l2[place] = 0;
    }
    inward = 1;
    tc_cluster_run(move, (void *)shape);
    for (int mark = 0; mark < MARKS; mark++)
        errors += l2[place_of(mark, bytes)] != first + mark;
    return errors;
}

int main(void) {
    int errors = 0;
    if (tc_open() || tc_l3_acquire(L3_BYTES, &l3))
        return 2;
    tc_l2_region(l2, sizeof l2);
    for (int shape = 0; shape < 4; shape++)
        errors += round_trip(&shapes[shape], 1 + MARKS * shape);
    l2[LONG - 3] = 201;
    tc_l3_write(l3, l2, LONG);
    l2[LONG - 3] = 0;
    tc_l3_read(l3, l2, LONG);
    printf("errors %d\n", errors + (l2[LONG - 3] != 201));
    tc_close();
    return 0;
}
