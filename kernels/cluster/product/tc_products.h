/* The inner loops of convolutions and matrix products: a few vectors, the lanes, times each of `columns` others.
 *
 * A lane is `segments` pieces of `words` 32-bit words; piece s of lane l starts at `table[s * lanes + l]`. A column is
 * in one piece, `step` bytes after the one before. The sums go to `totals[column * lanes + l]`, which has room up to a
 * multiple of four columns. A column of bytes may end within its last word if the lanes hold zeros from there on.
 * The `packed` forms take whole groups of four columns, within which the columns' words alternate.
 */
#ifndef TC_PRODUCTS_H
#define TC_PRODUCTS_H

#include "tc_xpulp.h"

#define TC_PRODUCT_PARAMETERS(type) \
    uint8_t *const *table, int32_t segments, int32_t words, const uint8_t *column, int32_t step, int32_t columns, \
        type *totals

/* The kinds of product: bytes by bytes, each signed (S) or unsigned (U), and floats by weights of each type. */
enum { TC_SS, TC_US, TC_SU, TC_UU, TC_F32, TC_I8, TC_U8 };

#ifdef TC_XPULP

/* Assembler macros for one kind of product. `take` loads a word with post-increment, and `take_weight` a column's part of
 * one step. `convert` makes a float of a byte, and is nothing for any other kind. `dot` adds the step's products. */
#define TC_WITH_MACROS(text)                                                                           \
    ".macro take value, at\ntc_i_type 0x0B, 2, \\value, \\at, 4\n.endm\n"                              \
    ".macro take_weight value, at\n"                                                                   \
    ".if %[converts]\ntc_i_type 0x0B, %[code], \\value, \\at, 1\n.else\ntake \\value, \\at\n.endif\n.endm\n" \
    ".macro convert value\n.if %[converts]\nfcvt.s.w \\value, \\value\n.endif\n.endm\n"                \
    ".macro dot sum, a, b\n"                                                                           \
    ".if %[floats]\nfmadd.s \\sum, \\a, \\b, \\sum\n"                                                  \
    ".elseif %[swaps]\ntc_r_type 0x57, 1, %[code], \\sum, \\b, \\a\n"                                  \
    ".else\ntc_r_type 0x57, 1, %[code], \\sum, \\a, \\b\n.endif\n.endm\n"                              \
    text ".purgem take\n.purgem take_weight\n.purgem convert\n.purgem dot\n"
/* `code` picks the instruction that knows the signs: a dot product, or the load of a byte. */
#define TC_KIND(kind)                                                                                  \
    [floats] "i"(kind >= TC_F32), [converts] "i"(kind > TC_F32), [swaps] "i"(kind == TC_SU),           \
    [code] "i"(kind == TC_I8 ? 0 : kind == TC_U8 ? 4 : kind == TC_SS ? 0x5C : kind == TC_UU ? 0x50 : 0x54)

/* Four lanes by four columns. It takes every register, so its state stays on the stack:
 * a0-a7 and s0-s7 are the sums, s8-s11 walk the lanes, ra the columns and t6 the table. */
#define TC_SUMS "a0, a1, a2, a3, a4, a5, a6, a7, s0, s1, s2, s3, s4, s5, s6, s7"
#define TC_DOTS(w, a, b, c, d) \
    "dot " #a ", t0, " #w "\ndot " #b ", t1, " #w "\ndot " #c ", t2, " #w "\ndot " #d ", t3, " #w "\n"
TC_INLINE void tc_words_packed(TC_PRODUCT_PARAMETERS(int32_t), int kind) {
    struct {
        const void *table, *column, *totals, *end;
        int32_t segments, words;
    } state = {table, column, totals, totals + 4 * columns, segments, words};
    (void)step;
    __asm__ volatile(
        TC_WITH_MACROS(
            "lw ra, %[column]\n"
            "1: lw t6, %[table]\nlw t0, %[segments]\n"
            ".irp sum, " TC_SUMS "\nli \\sum, 0\n.endr\n"
            "take s8, t6\ntake s9, t6\n"
            TC_HARDWARE_LOOP(1, "t0", 30,
                "lw t0, %[words]\ntake s10, t6\ntake s11, t6\n"
                TC_NESTED_LOOP(0, "t0", 24,
                    "take t4, ra\ntake t0, s8\ntake t1, s9\ntake t2, s10\ntake t3, s11\ntake t5, ra\n"
                    TC_DOTS(t4, a0, a1, a2, a3) "take t4, ra\n" TC_DOTS(t5, a4, a5, a6, a7) "take t5, ra\n"
                    TC_DOTS(t4, s0, s1, s2, s3) TC_DOTS(t5, s4, s5, s6, s7))
                "take s8, t6\ntake s9, t6\n")
            "lw t0, %[totals]\nlw t1, %[end]\n"
            ".irp sum, " TC_SUMS "\ntc_s_type 0x2B, 2, \\sum, t0, 4\n.endr\n"
            "sw t0, %[totals]\nbne t0, t1, 1b\n")
        : [totals] "+m"(state.totals)
        : [table] "m"(state.table), [column] "m"(state.column), [end] "m"(state.end), [segments] "m"(state.segments),
          [words] "m"(state.words), TC_KIND(kind)
        : TC_LOOP_CLOBBERS, "ra", "t0", "t1", "t2", "t3", "t4", "t5", "t6", "a0", "a1", "a2", "a3", "a4", "a5", "a6",
          "a7", "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11");
}

/* Four lanes by two columns. */
TC_INLINE void tc_words_block(TC_PRODUCT_PARAMETERS(int32_t), int kind) {
    for (; columns > 0; columns -= 2, column += 2 * step, totals += 8) {
        const uint8_t *u = column, *v = columns > 1 ? column + step : column;
        int32_t a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, g = 0, h = 0, left = segments;
        uint8_t *const *piece = table;
        do {
            __asm__ volatile(
                TC_WITH_MACROS(
                    "take a4, %[piece]\ntake a5, %[piece]\ntake a6, %[piece]\ntake a7, %[piece]\n"
                    TC_HARDWARE_LOOP(0, "%[words]", (14+2*%[converts]),
                        "take_weight t4, %[u]\ntake t0, a4\ntake t1, a5\nconvert t4\ntake t2, a6\ntake t3, a7\n"
                        "take_weight t5, %[v]\n" TC_DOTS(t4, %0, %1, %2, %3) "convert t5\n" TC_DOTS(t5, %4, %5, %6, %7)))
                : "+&r"(a), "+&r"(b), "+&r"(c), "+&r"(d), "+&r"(e), "+&r"(f), "+&r"(g), "+&r"(h), [u] "+&r"(u),
                  [v] "+&r"(v), [piece] "+&r"(piece)
                : [words] "r"(words), TC_KIND(kind)
                : TC_LOOP_CLOBBERS, "t0", "t1", "t2", "t3", "t4", "t5", "a4", "a5", "a6", "a7");
        } while (--left);
        totals[0] = a, totals[1] = b, totals[2] = c, totals[3] = d;
        totals[4] = e, totals[5] = f, totals[6] = g, totals[7] = h;
    }
}

/* One lane by four columns. */
TC_INLINE void tc_words_vector(TC_PRODUCT_PARAMETERS(int32_t), int kind) {
    for (; columns > 0; columns -= 4, column += 4 * step, totals += 4) {
        const uint8_t *p = column, *q = columns > 1 ? p + step : p;
        const uint8_t *r = columns > 2 ? q + step : q, *s = columns > 3 ? r + step : r;
        int32_t a = 0, b = 0, c = 0, d = 0, segment = 0;
        do {
            const uint8_t *lane = table[segment];
            __asm__ volatile(
                TC_WITH_MACROS(TC_HARDWARE_LOOP(0, "%9", (9+4*%[converts]),
                    "take t0, %8\ntake_weight t1, %4\ntake_weight t2, %5\nconvert t1\ndot %0, t0, t1\n"
                    "take_weight t1, %6\nconvert t2\ndot %1, t0, t2\n"
                    "take_weight t2, %7\nconvert t1\ndot %2, t0, t1\nconvert t2\ndot %3, t0, t2\n"))
                : "+&r"(a), "+&r"(b), "+&r"(c), "+&r"(d), "+&r"(p), "+&r"(q), "+&r"(r), "+&r"(s), "+&r"(lane)
                : "r"(words), TC_KIND(kind)
                : TC_LOOP_CLOBBERS, "t0", "t1", "t2");
        } while (++segment < segments);
        totals[0] = a, totals[1] = b, totals[2] = c, totals[3] = d;
    }
}

#else

TC_FUNCTION TC_UNUSED void tc_bytes(TC_PRODUCT_PARAMETERS(int32_t), int kind, int lanes, int packed) {
    for (int32_t n = 0; n < columns; n++) {
        for (int lane = 0; lane < lanes; lane++) {
            const uint8_t *word = packed ? column + (n & ~3) * step + (n & 3) * 4 : column + n * step;
            int32_t sum = 0;
            for (int32_t segment = 0; segment < segments; segment++) {
                const uint8_t *piece = table[segment * lanes + lane];
                for (int32_t done = 0; done < words; done++, piece += 4, word += packed ? 16 : 4)
                    for (int byte = 0; byte < 4; byte++)
                        if (piece[byte]) sum += tc_byte(piece[byte], 0, !(kind & 1)) * tc_byte(word[byte], 0, kind < 2);
            }
            totals[n * lanes + lane] = sum;
        }
    }
}
#define tc_words_packed(...) tc_bytes(__VA_ARGS__, 4, 1)
#define tc_words_block(...) tc_bytes(__VA_ARGS__, 4, 0)
#define tc_words_vector(...) tc_bytes(__VA_ARGS__, 1, 0)

#endif

#define TC_PRODUCT(shape, suffix, kind, type)                                                     \
    TC_FUNCTION TC_UNUSED void tc_##shape##_##suffix(TC_PRODUCT_PARAMETERS(type)) {               \
        tc_words_##shape(table, segments, words, column, step, columns, (int32_t *)totals, kind); \
    }
#define TC_BYTE_PRODUCTS(shape)           \
    TC_PRODUCT(shape, ss, TC_SS, int32_t) \
    TC_PRODUCT(shape, us, TC_US, int32_t) \
    TC_PRODUCT(shape, su, TC_SU, int32_t) \
    TC_PRODUCT(shape, uu, TC_UU, int32_t)
TC_BYTE_PRODUCTS(packed)
TC_BYTE_PRODUCTS(block)
TC_BYTE_PRODUCTS(vector)

#if defined(TC_XPULP) && defined(TC_ZFINX)

/* In integer registers, floats go through the same loops as words of bytes. */
#define TC_FLOAT_PRODUCT(shape, suffix, kind) TC_PRODUCT(shape, suffix, kind, float)

#else

/* Float registers have no post-increment load, so four steps share one update of the pointers. The loops below are
 * unrolled by macros, as older compilers have no pragma for it. */
#define TC_EACH_COLUMN(action) action(0) action(1) action(2) action(3)
#define TC_EACH_LANE(action, n) action(n, 0) if (lanes > 1) { action(n, 1) action(n, 2) action(n, 3) }

#define TC_OPEN(n) weights[n] = column + tc_least(n, columns - 1) * step; TC_EACH_LANE(TC_ZERO, n)
#define TC_ZERO(n, l) sums[n][l] = 0;
#define TC_START(n, l) piece[l] = (const float *)table[segment * lanes + l];
#define TC_READ_LANE(n, l) x[l] = piece[l][place];
#define TC_READ_COLUMN(n) w[n] = packed ? tc_weight(weights[0], 4 * place + n, type) : tc_weight(weights[n], place, type);
#define TC_MULTIPLY_LANE(n, l) sums[n][l] = fmaf(x[l], w[n], sums[n][l]);
#define TC_MULTIPLY(n) TC_EACH_LANE(TC_MULTIPLY_LANE, n)
/* Loads come first, so that no product waits for one. */
#define TC_STEP(at)                                                \
    {                                                              \
        const int place = at;                                      \
        TC_EACH_LANE(TC_READ_LANE, 0)                              \
        TC_EACH_COLUMN(TC_READ_COLUMN)                             \
        __asm__ volatile("" ::: "memory");                         \
        TC_EACH_COLUMN(TC_MULTIPLY)                                \
    }
#define TC_MOVE(n) weights[n] += steps * (packed ? 16 : type == TC_F32 ? 4 : 1); if (n < lanes) piece[n] += steps;
#define TC_WRITE_LANE(n, l) totals[n * lanes + l] = sums[n][l];
#define TC_WRITE(n) TC_EACH_LANE(TC_WRITE_LANE, n)

TC_INLINE float tc_weight(const uint8_t *column, int place, int type) {
    return type == TC_F32 ? ((const float *)column)[place] : type == TC_I8 ? (int8_t)column[place] : column[place];
}

TC_INLINE void tc_floats(const int lanes, const int packed, TC_PRODUCT_PARAMETERS(float), const int type) {
    for (; columns > 0; columns -= 4, column += 4 * step, totals += 4 * lanes) {
        const uint8_t *weights[4];
        const float *piece[4] = {0};
        float sums[4][4], x[4], w[4];
        TC_EACH_COLUMN(TC_OPEN)
        if (packed) weights[0] = column;
        for (int32_t segment = 0; segment < segments; segment++) {
            TC_EACH_LANE(TC_START, 0)
            for (const float *end = piece[0] + (words & ~3); piece[0] != end;) {
                const int steps = 4;
                TC_STEP(0) TC_STEP(1) TC_STEP(2) TC_STEP(3) TC_EACH_COLUMN(TC_MOVE)
            }
            for (const float *end = piece[0] + (words & 3); piece[0] != end;) {
                const int steps = 1;
                TC_STEP(0) TC_EACH_COLUMN(TC_MOVE)
            }
        }
        TC_EACH_COLUMN(TC_WRITE)
    }
}

#define tc_floats_packed(...) tc_floats(4, 1, __VA_ARGS__)
#define tc_floats_block(...) tc_floats(4, 0, __VA_ARGS__)
#define tc_floats_vector(...) tc_floats(1, 0, __VA_ARGS__)
#define TC_FLOAT_PRODUCT(shape, suffix, kind)                                           \
    TC_FUNCTION TC_UNUSED void tc_##shape##_##suffix(TC_PRODUCT_PARAMETERS(float)) {    \
        tc_floats_##shape(table, segments, words, column, step, columns, totals, kind); \
    }

#endif

TC_FLOAT_PRODUCT(packed, f32, TC_F32)
TC_FLOAT_PRODUCT(block, f32, TC_F32)
TC_FLOAT_PRODUCT(block, i8, TC_I8)
TC_FLOAT_PRODUCT(block, u8, TC_U8)
TC_FLOAT_PRODUCT(vector, f32, TC_F32)
TC_FLOAT_PRODUCT(vector, i8, TC_I8)
TC_FLOAT_PRODUCT(vector, u8, TC_U8)

#endif
