/* The inner loops of convolutions and matrix products: a few vectors, the lanes, times each of `columns` others.
 *
 * A lane is `segments` pieces of `words` 32-bit words; piece s of lane l starts at `table[s * lanes + l]`. A column is
 * in one piece, `step` bytes after the one before. The sums go to `totals[column * lanes + l]`, which has room up to a
 * multiple of four columns. A column of integers may end within its last word if the lanes hold zeros from there on.
 * The `packed` forms take whole groups of four columns, within which the weights for each word of a lane alternate.
 */
#ifndef TC_PRODUCTS_H
#define TC_PRODUCTS_H

#include "tc_halves.h"

#define TC_PRODUCT_PARAMETERS(type) \
    uint8_t *const *table, int32_t segments, int32_t words, const uint8_t *column, int32_t step, int32_t columns, \
        type *totals
#define TC_PRODUCT_ARGUMENTS table, segments, words, column, step, columns, totals

/* The kinds of product: bytes by bytes, each signed (S) or unsigned (U); 16-bit integers by signed ones; 16-bit floats,
 * whose totals are pairs; and float32 by weights of each type. */
enum { TC_SS, TC_US, TC_SU, TC_UU, TC_S16, TC_U16, TC_F16, TC_BF16, TC_F32, TC_I8, TC_U8 };
#define TC_IS_HALF(kind) (kind == TC_F16 || kind == TC_BF16)

#ifdef TC_XPULP

/* Assembler macros for one kind of product. `take` loads a word with post-increment, and `take_weight` a column's part of
 * one step. `convert` makes a float of a byte, and is nothing for any other kind. `dot` adds the step's products. */
#define TC_WITH_MACROS(text)                                                                           \
    ".macro take value, at\ntc_i_type 0x0B, 2, \\value, \\at, 4\n.endm\n"                              \
    ".macro take_weight value, at, parts=1\n"                                                          \
    ".if %[converts]\ntc_i_type 0x0B, %[form], \\value, \\at, \\parts\n"                               \
    ".else\ntc_i_type 0x0B, 2, \\value, \\at, (4*\\parts)\n.endif\n.endm\n"                            \
    ".macro convert value\n.if %[converts]\nfcvt.s.w \\value, \\value\n.endif\n.endm\n"                \
    ".macro dot sum, a, b\n"                                                                           \
    ".if %[code] == 0\nfmadd.s \\sum, \\a, \\b, \\sum\n"                                               \
    ".elseif %[code] == 0x48\ntc_r_type 0x33, %[form], 0x48, \\sum, \\a, \\b\n"                        \
    ".elseif %[swaps]\ntc_r_type 0x57, %[form], %[code], \\sum, \\b, \\a\n"                            \
    ".else\ntc_r_type 0x57, %[form], %[code], \\sum, \\a, \\b\n.endif\n.endm\n"                        \
    text ".purgem take\n.purgem take_weight\n.purgem convert\n.purgem dot\n"
/* `code` and `form` are the fields that pick the dot product. For float32, `form` picks the load of a byte. */
#define TC_KIND(kind)                                                                                  \
    [converts] "i"(kind > TC_F32), [swaps] "i"(kind == TC_SU),                                         \
    [form] "i"(kind == TC_U8 ? 4 : kind == TC_F16 ? 2 : kind < TC_S16 || kind == TC_BF16),             \
    [code] "i"(kind >= TC_F32 ? 0 : kind >= TC_F16 ? 0x48 : kind == TC_UU ? 0x50 :                     \
               kind == TC_SS || kind == TC_S16 ? 0x5C : 0x54)

/* Four lanes by four columns. It takes every register, so its state stays on the stack:
 * a0-a7 and s0-s7 are the sums, s8-s11 walk the lanes, ra the columns and t6 the table. Loads are spread
 * among the products, so that the two cores of an FPU seldom both leave it idle. */
#define TC_SUMS "a0, a1, a2, a3, a4, a5, a6, a7, s0, s1, s2, s3, s4, s5, s6, s7"
#define TC_DOTS(w, a, b, c, d) \
    "dot " #a ", t0, " #w "\ndot " #b ", t1, " #w "\ndot " #c ", t2, " #w "\ndot " #d ", t3, " #w "\n"
TC_INLINE void tc_words_packed(TC_PRODUCT_PARAMETERS(int32_t), int kind) {
    struct {
        const void *table, *column, *totals, *end;
        int32_t segments, words, rest;
    } state = {table, column, totals, totals + 4 * columns, segments, words, 0};
    const int may_be_part = kind >= TC_S16 && kind < TC_F32; /* Then it skips the rest of each group. */
    if (may_be_part) state.rest = 4 * step - 16 * segments * words;
    __asm__ volatile(
        TC_WITH_MACROS(
            "lw ra, %[column]\n"
            "1: lw t6, %[table]\nlw t0, %[segments]\n"
            ".irp sum, " TC_SUMS "\nli \\sum, 0\n.endr\n"
            "take s8, t6\ntake s9, t6\n"
            TC_HARDWARE_LOOP(1, "t0", (30+4*%[converts]),
                "lw t0, %[words]\ntake s10, t6\ntake s11, t6\n"
                TC_NESTED_LOOP(0, "t0", (24+4*%[converts]),
                    "take t0, s8\ntake_weight t4, ra\ntake_weight t5, ra\nconvert t4\ndot a0, t0, t4\n"
                    "take t1, s9\nconvert t5\ndot a4, t0, t5\ntake t2, s10\ndot a1, t1, t4\ndot a5, t1, t5\n"
                    "take t3, s11\ndot a2, t2, t4\ndot a6, t2, t5\ndot a3, t3, t4\n"
                    "take_weight t4, ra\ndot a7, t3, t5\ntake_weight t5, ra\n"
                    "convert t4\n" TC_DOTS(t4, s0, s1, s2, s3) "convert t5\n" TC_DOTS(t5, s4, s5, s6, s7))
                "take s8, t6\ntake s9, t6\n")
            ".if %[skips]\nlw t0, %[rest]\nadd ra, ra, t0\n.endif\n"
            "lw t0, %[totals]\nlw t1, %[end]\n"
            ".irp sum, " TC_SUMS "\ntc_s_type 0x2B, 2, \\sum, t0, 4\n.endr\n"
            "sw t0, %[totals]\nbne t0, t1, 1b\n")
        : [totals] "+m"(state.totals)
        : [table] "m"(state.table), [column] "m"(state.column), [end] "m"(state.end), [segments] "m"(state.segments),
          [words] "m"(state.words), [rest] "m"(state.rest), [skips] "i"(may_be_part), TC_KIND(kind)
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

/* Two lanes by two columns. */
TC_INLINE void tc_words_pair(TC_PRODUCT_PARAMETERS(int32_t), int kind, int packed) {
    const int32_t next = !packed ? step : kind > TC_F32 ? 1 : 4;
    for (int32_t n = 0; n < columns; n += 2, totals += 4) {
        const uint8_t *u = column + (n & ~3) * step + (n & 2) * next, *v = n + 1 < columns ? u + next : u;
        int32_t a = 0, b = 0, c = 0, d = 0;
        for (int32_t segment = 0; segment < segments; segment++) {
            const uint8_t *x = table[2 * segment], *y = table[2 * segment + 1];
            __asm__ volatile(
                TC_WITH_MACROS(TC_HARDWARE_LOOP(0, "%[words]", (8+2*%[converts]),
                    "take_weight t4, %[u], %[parts]\ntake t0, %[x]\ntake t1, %[y]\nconvert t4\ndot %0, t0, t4\n"
                    "take_weight t5, %[v], %[parts]\ndot %1, t1, t4\nconvert t5\ndot %2, t0, t5\ndot %3, t1, t5\n"))
                : "+&r"(a), "+&r"(b), "+&r"(c), "+&r"(d), [u] "+&r"(u), [v] "+&r"(v), [x] "+&r"(x), [y] "+&r"(y)
                : [words] "r"(words), [parts] "i"(packed ? 4 : 1), TC_KIND(kind)
                : TC_LOOP_CLOBBERS, "t0", "t1", "t4", "t5");
        }
        totals[0] = a, totals[1] = b, totals[2] = c, totals[3] = d;
    }
}

/* One lane by four columns. Packed ones share a pointer. */
#define TC_VECTOR_LOOP(p, q, r, s)                                                                     \
    TC_WITH_MACROS(TC_HARDWARE_LOOP(0, "%[words]", (9+4*%[converts]),                                  \
        "take t0, %[lane]\ntake_weight t1, " #p "\ntake_weight t2, " #q "\nconvert t1\ndot %0, t0, t1\n" \
        "take_weight t1, " #r "\nconvert t2\ndot %1, t0, t2\n"                                         \
        "take_weight t2, " #s "\nconvert t1\ndot %2, t0, t1\nconvert t2\ndot %3, t0, t2\n"))
TC_INLINE void tc_words_vector(TC_PRODUCT_PARAMETERS(int32_t), int kind, int packed) {
    for (; columns > 0; columns -= 4, column += 4 * step, totals += 4) {
        const uint8_t *p = column, *q = columns > 1 ? p + step : p;
        const uint8_t *r = columns > 2 ? q + step : q, *s = columns > 3 ? r + step : r;
        int32_t a = 0, b = 0, c = 0, d = 0, segment = 0;
        do {
            const uint8_t *lane = table[segment];
            if (packed)
                __asm__ volatile(TC_VECTOR_LOOP(%4, %4, %4, %4)
                                 : "+&r"(a), "+&r"(b), "+&r"(c), "+&r"(d), "+&r"(p), [lane] "+&r"(lane)
                                 : [words] "r"(words), TC_KIND(kind)
                                 : TC_LOOP_CLOBBERS, "t0", "t1", "t2");
            else
                __asm__ volatile(TC_VECTOR_LOOP(%4, %5, %6, %7)
                                 : "+&r"(a), "+&r"(b), "+&r"(c), "+&r"(d), "+&r"(p), "+&r"(q), "+&r"(r), "+&r"(s),
                                   [lane] "+&r"(lane)
                                 : [words] "r"(words), TC_KIND(kind)
                                 : TC_LOOP_CLOBBERS, "t0", "t1", "t2");
        } while (++segment < segments);
        totals[0] = a, totals[1] = b, totals[2] = c, totals[3] = d;
    }
}

#ifndef TC_ZFINX
#include "tc_float_products.h"
#endif

TC_INLINE void tc_sums(const int lanes, const int packed, TC_PRODUCT_PARAMETERS(void), const int kind) {
#ifndef TC_ZFINX /* In integer registers, floats go through the same loops as words of bytes. */
    if (kind >= TC_F16) return tc_floats(lanes, packed, TC_PRODUCT_ARGUMENTS, kind);
#endif
    if (lanes == 1) tc_words_vector(TC_PRODUCT_ARGUMENTS, kind, packed);
    else if (lanes == 2) tc_words_pair(TC_PRODUCT_ARGUMENTS, kind, packed);
    else if (packed) tc_words_packed(TC_PRODUCT_ARGUMENTS, kind);
    else tc_words_block(TC_PRODUCT_ARGUMENTS, kind);
}

#else

TC_INLINE int32_t tc_item(const uint8_t *at, int bytes, int is_signed) {
    const int32_t bits = bytes == 1 ? at[0] : at[0] | at[1] << 8;
    return !is_signed ? bits : bytes == 1 ? (int8_t)bits : (int16_t)bits;
}

/* One step. A float sum is held as its bits. */
TC_INLINE int32_t tc_add_dot(int32_t sum, const uint8_t *lane, const uint8_t *weights, int kind) {
    if (kind >= TC_F16) {
        float a, b, total = tc_float32(sum);
        memcpy(&a, lane, 4);
        if (kind > TC_F32) b = tc_item(weights, 1, kind == TC_I8);
        else memcpy(&b, weights, 4);
        if (kind >= TC_F32) return tc_bits32(fmaf(a, b, total));
        return tc_bits32(kind == TC_F16 ? tc_add_products_f16(total, a, b) : tc_add_products_bf16(total, a, b));
    }
    const int bytes = kind < TC_S16 ? 1 : 2;
    for (int place = 0; place < 4; place += bytes) {
        const int32_t item = tc_item(lane + place, bytes, !(kind & 1));
        if (item) sum += item * tc_item(weights + place, bytes, kind != TC_SU && kind != TC_UU);
    }
    return sum;
}

TC_INLINE void tc_sums(int lanes, int packed, TC_PRODUCT_PARAMETERS(void), int kind) {
    const int size = kind > TC_F32 ? 1 : 4; /* Of a column's weights for one step. */
    for (int32_t n = 0; n < columns; n++) {
        for (int lane = 0; lane < lanes; lane++) {
            const uint8_t *weights = packed ? column + (n & ~3) * step + (n & 3) * size : column + n * step;
            int32_t sum = 0;
            for (int32_t segment = 0; segment < segments; segment++) {
                const uint8_t *piece = table[segment * lanes + lane];
                for (int32_t done = 0; done < words; done++, piece += 4, weights += packed ? 4 * size : size)
                    sum = tc_add_dot(sum, piece, weights, kind);
            }
            ((int32_t *)totals)[n * lanes + lane] = sum;
        }
    }
}

#endif

/* Gives a kind a function for each shape. */
#define TC_SHAPES(make, ...)                                                          \
    make(packed, 4, 1, __VA_ARGS__) make(block, 4, 0, __VA_ARGS__)                    \
    make(packed_pair, 2, 1, __VA_ARGS__) make(pair, 2, 0, __VA_ARGS__)                \
    make(packed_vector, 1, 1, __VA_ARGS__) make(vector, 1, 0, __VA_ARGS__)

#define TC_PRODUCT(shape, lanes, packed, suffix, kind, type)                          \
    TC_FUNCTION TC_UNUSED void tc_##shape##_##suffix(TC_PRODUCT_PARAMETERS(type)) {   \
        tc_sums(lanes, packed, TC_PRODUCT_ARGUMENTS, kind);                           \
    }
TC_SHAPES(TC_PRODUCT, ss, TC_SS, int32_t)
TC_SHAPES(TC_PRODUCT, us, TC_US, int32_t)
TC_SHAPES(TC_PRODUCT, su, TC_SU, int32_t)
TC_SHAPES(TC_PRODUCT, uu, TC_UU, int32_t)
TC_SHAPES(TC_PRODUCT, s16, TC_S16, int32_t)
TC_SHAPES(TC_PRODUCT, u16, TC_U16, int32_t)
TC_SHAPES(TC_PRODUCT, f16_pairs, TC_F16, int32_t)
TC_SHAPES(TC_PRODUCT, bf16_pairs, TC_BF16, int32_t)
TC_SHAPES(TC_PRODUCT, f32, TC_F32, float)
TC_SHAPES(TC_PRODUCT, i8, TC_I8, float)
TC_SHAPES(TC_PRODUCT, u8, TC_U8, float)

#endif
