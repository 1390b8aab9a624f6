/* Prints a checksum for each function of the kernels' headers that has both an Xpulp form and a plain one. */
#include <stdio.h>

#include "tc_parts.h"

enum { TRIALS = 24, BYTES = 2048 };

static uint32_t state, checksum;
static uint8_t source[BYTES] __attribute__((aligned(4))), target[BYTES] __attribute__((aligned(4)));

static int32_t random_word(void) {
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
    return state;
}

static int32_t between(int32_t low, int32_t high) { return low + (uint32_t)random_word() % (high - low + 1); }

static void note(int32_t value) { checksum = (checksum << 5 | checksum >> 27) * 31 + value; }

static void note_bytes(const uint8_t *bytes, int32_t count) {
    for (int32_t place = 0; place < count; place++) note(bytes[place]);
}

/* Runs `body` on random words `a`, `b` and `c`, a `small` number of any size, and fresh `source` and `target`. */
#define CHECK(name, body)                                                                       \
    do {                                                                                        \
        state = 1, checksum = 0;                                                                \
        for (int trial = 0; trial < TRIALS; trial++) {                                          \
            start_trial();                                                                      \
            TC_UNUSED const int32_t a = random_word(), b = random_word(), c = random_word();    \
            TC_UNUSED const int32_t small = a >> between(8, 31), count = between(1, 9);         \
            body;                                                                               \
        }                                                                                       \
        printf("%s %lu\n", name, (unsigned long)checksum);                                      \
    } while (0)
#define VALUE(call) CHECK(#call, note(call))
#define EFFECT(call, bytes) CHECK(#call, call; note_bytes(target, bytes))

#define STEP(suffix, step)                                                                                       \
    CHECK("take " #suffix " " #step, uint8_t *at = source + 64; note(tc_take_##suffix(&at, step)); note(at - source)); \
    CHECK("put " #suffix " " #step,                                                                              \
          uint8_t *at = target + 64; tc_put_##suffix(&at, step, a); note(at - target); note_bytes(target, 128))
#define STEPS(suffix) STEP(suffix, 4); STEP(suffix, -36); STEP(suffix, count - 5)

static __attribute__((noinline)) void start_trial(void) {
    for (int place = 0; place < BYTES; place++) source[place] = random_word(), target[place] = 0xA5;
}

typedef void product_t(TC_PRODUCT_PARAMETERS(int32_t));

static void multiply(product_t *product, int lanes, int packed) {
    const int32_t segments = between(1, 3), words = between(1, 4), columns = packed ? 4 * between(1, 2) : between(1, 8);
    uint8_t *table[4 * 3 + 2]; /* The packed form reads two entries ahead. */
    int32_t totals[4 * 8];
    for (int piece = 0; piece < 4 * 3 + 2; piece++) table[piece] = source + between(0, 400);
    product(table, segments, words, source + 512, 4 * segments * words, columns, totals);
    for (int32_t place = 0; place < lanes * columns; place++) note(totals[place]);
}
#define PRODUCT(shape, lanes, packed, kind) CHECK(#shape " " #kind, multiply(tc_##shape##_##kind, lanes, packed));
#define PRODUCTS(kind) TC_SHAPES(PRODUCT, kind)

static float random_float(void) { return between(-4000, 4000) / 12.0f; }

typedef void float_product_t(TC_PRODUCT_PARAMETERS(float));

static void multiply_floats(float_product_t *product, int lanes, int packed, int weight_bytes) {
    const int32_t segments = between(1, 3), words = between(1, 10), columns = packed ? 4 * between(1, 2) : between(1, 8);
    uint8_t *table[4 * 3 + 2];
    float totals[4 * 8];
    for (int place = 0; place < (weight_bytes == 4 ? BYTES : 512) / 4; place++) ((float *)source)[place] = random_float();
    for (int piece = 0; piece < 4 * 3 + 2; piece++) table[piece] = source + 4 * between(0, 100);
    product(table, segments, words, source + 512, weight_bytes * segments * words, columns, totals);
    for (int32_t place = 0; place < lanes * columns; place++) note(tc_bits32(totals[place]));
}
#define FLOAT_PRODUCT(shape, lanes, packed, kind, bytes) \
    CHECK(#shape " " #kind, multiply_floats(tc_##shape##_##kind, lanes, packed, bytes));
#define FLOAT_PRODUCTS(kind, bytes) TC_SHAPES(FLOAT_PRODUCT, kind, bytes)

/* Its sums are long enough to be taken in parts. */
static void multiply_halves(float_product_t *product, int lanes, int packed, uint16_t (*narrowed)(float)) {
    const int32_t segments = between(1, 2), items = 2 * between(1, 40) - (segments == 1 && !packed);
    const int32_t columns = packed ? 4 : between(1, 4);
    uint8_t *table[4 * 2 + 2];
    float totals[4 * 4];
    for (int place = 0; place < BYTES / 2; place++) ((uint16_t *)source)[place] = narrowed(random_float() / 100);
    for (int piece = 0; piece < 4 * 2 + 2; piece++) table[piece] = source + 4 * between(0, 80);
    product(table, segments, items, source + 512, 2 * segments * items, columns, totals);
    for (int32_t place = 0; place < lanes * columns; place++) note(tc_bits32(totals[place]));
}
#define HALF_PRODUCT(shape, lanes, packed, kind) \
    CHECK(#shape " " #kind, multiply_halves(tc_##shape##_##kind, lanes, packed, tc_to_##kind));

/* Around each type's limits: subnormal, the largest, infinite. */
static float edge_float(void) { return tc_float32((random_word() & 0x807FF000) | between(100, 145) << 23); }
#define FLOAT_VALUE(call) \
    CHECK(#call, const float x = random_float(); TC_UNUSED const float y = random_float(); note(tc_bits32(call)))

int main(void) {
    VALUE(tc_multiply(a, b));
    VALUE(tc_p_min(a, b));
    VALUE(tc_p_max(a, b));
    VALUE(tc_add4(a, b));
    VALUE(tc_add2(a, b));
    VALUE(tc_max4_s(a, b));
    VALUE(tc_max4_u(a, b));
    VALUE(tc_dot4_ss(a, b));
    VALUE(tc_dot4_us(a, b));
    VALUE(tc_dot4_uu(a, b));
    VALUE(tc_add_dot4_ss(c, a, b));
    VALUE(tc_add_dot4_us(c, a, b));
    VALUE(tc_add_dot4_uu(c, a, b));
    VALUE(tc_mac(c, a, b));
    VALUE(tc_p_addn(c, a, b));
    VALUE(tc_shuffle(c, a, b & 0x07070707));
    VALUE(tc_clip_signed(small, 8));
    VALUE(tc_clip_signed(small, 16));
    VALUE(tc_clip_unsigned(small, 8));
    VALUE(tc_clip_unsigned(small, 16));
    STEPS(i8);
    STEPS(u8);
    STEPS(i16);
    STEPS(u16);
    STEPS(i32);
    CHECK("take bytes", uint8_t *at = source + count; note(tc_take_bytes(&at, 3)); note(at - source));
    EFFECT(tc_fill_words(target, a, count), 64);
    EFFECT(tc_clear_bytes4(target + count), 64);
    EFFECT(tc_copy_run(target + 1, source + 2, 4), 64);
    EFFECT(tc_copy_run(target + 1, source + 2, 8), 64);
    EFFECT(tc_copy_run(target + 1, source + 2, 12), 64);
    EFFECT(tc_copy_run(target + 1, source + 2, 4 * count), 64);
    EFFECT(tc_copy_run(target, source, count), count);
    EFFECT(tc_copy_items(target, source, 7, count, 1), 64);
    EFFECT(tc_copy_items(target, source, 12, count, 4), 64);
    PRODUCTS(ss);
    PRODUCTS(us);
    PRODUCTS(su);
    PRODUCTS(uu);
    PRODUCTS(s16);
    PRODUCTS(u16);
    TC_SHAPES(HALF_PRODUCT, f16)
    TC_SHAPES(HALF_PRODUCT, bf16)
    VALUE(tc_to_f16(edge_float()));
    VALUE(tc_to_bf16(edge_float()));
    VALUE(tc_bits32(tc_from_f16(tc_to_f16(edge_float()))));
    VALUE(tc_result_bits(edge_float()));
    FLOAT_PRODUCTS(f32, 4);
    FLOAT_PRODUCTS(i8, 1);
    FLOAT_PRODUCTS(u8, 1);
    CHECK("take f32", uint8_t *at = source + 64; note(tc_bits32(tc_take_f32(&at, 4 * count))); note(at - source));
    CHECK("put f32",
          uint8_t *at = target + 64; tc_put_f32(&at, -8, random_float()); note(at - target); note_bytes(target, 128));
    FLOAT_VALUE(x * tc_number(0xC0490FDB));
    FLOAT_VALUE(tc_fmin(x, y));
    FLOAT_VALUE(tc_fmax(x, y));
    FLOAT_VALUE(tc_rintf(x));
    FLOAT_VALUE(tc_floorf(x));
    FLOAT_VALUE(tc_ceilf(x));
    FLOAT_VALUE(tc_truncf(x));
    return 0;
}
