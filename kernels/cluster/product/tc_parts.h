/* Products whose sums are taken in short parts, which are then added up in a wider type. 16-bit floats need that for
 * their precision, and 16-bit integers where a sum may pass 32 bits.
 *
 * The parameters are those of tc_products.h, but `words` counts the items of a piece, and there are at most 16 columns.
 */
#ifndef TC_PARTS_H
#define TC_PARTS_H

#include "tc_products.h"

#define TC_PART_WORDS 32

typedef void tc_part_t(TC_PRODUCT_PARAMETERS(int32_t));

TC_INLINE float tc_from_half(uint32_t bits, int kind) { return kind == TC_F16 ? tc_from_f16(bits) : tc_from_bf16(bits); }

TC_INLINE void tc_add_part(uint8_t **part, uint8_t **total, int is_first, int kind) {
    const uint32_t sum = tc_take_i32(part, 4);
    if (TC_IS_HALF(kind)) {
        const float both = tc_from_half(sum, kind) + tc_from_half(sum >> 16, kind);
        tc_put_f32(total, 4, is_first ? both : both + *(float *)*total);
    } else {
        *(int64_t *)*total = (is_first ? 0 : *(int64_t *)*total) + (int32_t)sum;
        *total += 8;
    }
}

TC_INLINE void tc_add_parts(int32_t *parts, void *totals, int32_t count, int is_first, int kind) {
    uint8_t *part = (uint8_t *)parts, *total = totals;
#ifdef TC_XPULP /* The assembly fills whole groups of columns. */
    while (part < (uint8_t *)(parts + count)) {
        tc_add_part(&part, &total, is_first, kind);
        tc_add_part(&part, &total, is_first, kind);
        tc_add_part(&part, &total, is_first, kind);
        tc_add_part(&part, &total, is_first, kind);
    }
#else
    while (part < (uint8_t *)(parts + count)) tc_add_part(&part, &total, is_first, kind);
#endif
}

/* A float that lies past the end of a column could be NaN, so no zero can cancel it. */
TC_FUNCTION TC_UNUSED void tc_add_last_items(int lanes, TC_PRODUCT_PARAMETERS(float), int kind) {
    (void)segments; /* Only a gathered row has an odd length. */
    for (; columns > 0; columns--, column += step) {
        const float weight = tc_from_half(((const uint16_t *)column)[words - 1], kind);
        for (int lane = 0; lane < lanes; lane++, totals++) {
            const float item = tc_from_half(((const uint16_t *)table[lane])[words - 1], kind);
            *totals = fmaf(item, weight, words > 1 ? *totals : 0);
        }
    }
}

TC_INLINE void tc_in_parts(tc_part_t *multiply, int lanes, int packed, TC_PRODUCT_PARAMETERS(void), int kind) {
    const int32_t whole = (words + !TC_IS_HALF(kind)) >> 1;
    int32_t parts[4 * 16], together = 1;
    while (together < segments && (together + 1) * whole <= TC_PART_WORDS) together++;
    for (int32_t segment = 0; segment < segments; segment += together) {
        uint8_t *const *pieces = table + segment * lanes, *rest[4 + 2];
        for (int32_t done = 0; done < whole; done += TC_PART_WORDS) {
            for (int lane = 0; done && lane < lanes; lane++) rest[lane] = pieces[lane] + 4 * done;
            multiply(done ? rest : pieces, tc_least(together, segments - segment), tc_least(whole - done, TC_PART_WORDS),
                     column + (segment * whole + done) * (packed ? 16 : 4), step, columns, parts);
            if (segment + done == 0) tc_add_parts(parts, totals, lanes * columns, 1, kind);
            else tc_add_parts(parts, totals, lanes * columns, 0, kind);
        }
    }
    if (TC_IS_HALF(kind) && !packed && words & 1) tc_add_last_items(lanes, TC_PRODUCT_ARGUMENTS, kind);
}

#define TC_IN_PARTS(shape, lanes, packed, suffix, part, kind, type)                       \
    TC_FUNCTION TC_UNUSED void tc_##shape##_##suffix(TC_PRODUCT_PARAMETERS(type)) {       \
        tc_in_parts(tc_##shape##_##part, lanes, packed, TC_PRODUCT_ARGUMENTS, kind);      \
    }
TC_SHAPES(TC_IN_PARTS, f16, f16_pairs, TC_F16, float)
TC_SHAPES(TC_IN_PARTS, bf16, bf16_pairs, TC_BF16, float)
TC_SHAPES(TC_IN_PARTS, s16_long, s16, TC_S16, int64_t)
TC_SHAPES(TC_IN_PARTS, u16_long, u16, TC_U16, int64_t)

#endif
