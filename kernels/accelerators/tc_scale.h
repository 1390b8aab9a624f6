/* The usual end of a QDQ layer's sums: times a float, rounded, plus a zero point, and saturated to a byte. */
#ifndef TC_SCALE_H
#define TC_SCALE_H

#include "tc_gather.h"

/* For four channels that lie side by side. Where the zero point is the lowest level, `offset` is not needed: the result
 * is saturated as unsigned. Else it is saturated as signed. `flips` turns either into the output's type. */
typedef struct {
    float multipliers[4];
    int32_t sums_step, output_step, offset, flips, starts_at_zero;
} tc_scale_t;

TC_INLINE int32_t tc_scaled(const tc_scale_t *s, int lane, int32_t sum) {
    int32_t level = tc_rint_i32((float)sum * s->multipliers[lane]);
    return s->starts_at_zero ? tc_clip_unsigned(level, 8) : tc_clip_signed(level + s->offset, 8);
}

TC_INLINE void tc_scale_pixel(const tc_scale_t *s, uint8_t **sums, uint8_t **output) {
    int32_t a = tc_take_i32(sums, 4), b = tc_take_i32(sums, 4), c = tc_take_i32(sums, 4);
    int32_t d = tc_take_i32(sums, s->sums_step - 12);
    int32_t low = tc_shuffle(tc_scaled(s, 0, a), tc_scaled(s, 1, b), 0x04000400);
    int32_t high = tc_shuffle(tc_scaled(s, 2, c), tc_scaled(s, 3, d), 0x04000400);
    tc_put_bytes(output, s->output_step, tc_shuffle(low, high, 0x05040100) ^ (s->flips ? 0x80808080u : 0));
}

TC_INLINE void tc_scale(uint8_t *sums, uint8_t *output, int32_t pixels, const tc_scale_t *s) {
    if (pixels & 1) tc_scale_pixel(s, &sums, &output);
    for (uint8_t *end = output + (pixels & -2) * s->output_step; output != end;) {
        tc_scale_pixel(s, &sums, &output);
        tc_scale_pixel(s, &sums, &output);
    }
}

#endif
