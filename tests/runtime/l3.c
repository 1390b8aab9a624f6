/* Loads an image into L3, moves strided and misaligned pieces of it through L2, and reads the result back. */
#include <stdio.h>
#include <string.h>

#include "tc_runtime.h"

enum { IMAGE_BYTES = 5003, STRIDE = 101, ROWS = 6, PIECES = 20, GAP = 0xEE };

static uint8_t staging[PIECES][128] TC_L2_DATA, result[IMAGE_BYTES] TC_L2_DATA;
static uint32_t image, copy;

/* Piece n is n + 1 bytes wide, and follows the earlier ones along a row; every third one has a single row. */
static uint32_t column_of(int piece) { return piece * (piece + 1) / 2 % STRIDE + piece / 13 * ROWS * STRIDE * 2; }
static uint32_t rows_of(int piece) { return piece % 3 ? ROWS : 1; }

static void move(void *arg, int core) {
    tc_l3_t first = {0}, second = {0};
    (void)arg;
    if (core != 0)
        return;
    tc_l3_wait(&first);
    tc_l3_begin(&first);
    for (int piece = 0; piece < PIECES; piece++) {
        if (piece == PIECES / 2)
            tc_l3_begin(&second);
        tc_l3_in(piece < PIECES / 2 ? &first : &second, staging[piece] + piece % 4, image + column_of(piece),
                 rows_of(piece) * (piece + 1), piece + 1, STRIDE);
    }
    tc_l3_wait(&first);
    tc_l3_begin(&first);
    for (int piece = 0; piece < PIECES; piece++) {
        if (piece == PIECES / 2)
            tc_l3_wait(&second);
        tc_l3_out(&first, staging[piece] + piece % 4, copy + column_of(piece), rows_of(piece) * (piece + 1), piece + 1,
                  STRIDE);
    }
    tc_l3_wait(&first);
    tc_l3_wait(&first);
}

static uint8_t image_byte(int index) { return (uint8_t)(index % 199); }

static int session(void) {
    static uint8_t expected[IMAGE_BYTES];
    uint32_t too_much;
    int errors = 0;
    if (tc_open() || tc_l3_acquire(IMAGE_BYTES, &image) || tc_l3_acquire(IMAGE_BYTES, &copy))
        return 2;
    if (!tc_l3_acquire(TC_L3_SIZE, &too_much) || tc_l3_load(image, "image.bin", IMAGE_BYTES))
        return 3;
    tc_l2_region(staging, sizeof staging);
    tc_l3_read(image, result, IMAGE_BYTES);
    for (int index = 0; index < IMAGE_BYTES; index++)
        errors += result[index] != image_byte(index);
    memset(staging, GAP, sizeof staging);
    memset(expected, GAP, IMAGE_BYTES);
    tc_l3_write(copy, expected, IMAGE_BYTES);
    tc_cluster_run(move, NULL);
    tc_l3_read(copy, result, IMAGE_BYTES);
    for (int piece = 0; piece < PIECES; piece++) {
        int bytes = rows_of(piece) * (piece + 1);
        errors += staging[piece][piece % 4 + bytes] != GAP;
        for (int index = 0; index < bytes; index++) {
            int position = column_of(piece) + index / (piece + 1) * STRIDE + index % (piece + 1);
            expected[position] = image_byte(position);
        }
    }
    for (int index = 0; index < IMAGE_BYTES; index++)
        errors += result[index] != expected[index];
    printf("l3_bytes %lu\nerrors %d\n", tc_counters().l3_bytes, errors);
    tc_close();
    return errors != 0;
}

/* Twice, since closing must leave L3 as it was found. */
int main(void) { return session() || session(); }
