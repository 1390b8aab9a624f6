/* The cores' copies around an accelerator's job. They move whole words at any alignment, and never a byte too many. */
#ifndef TC_GATHER_H
#define TC_GATHER_H

#include "tc_xpulp.h"

TC_INLINE void tc_put_bytes(uint8_t **at, int32_t step, int32_t word) {
#ifdef TC_XPULP
    tc_put_i32(at, step, word);
#else
    memcpy(*at, &word, 4);
    *at += step;
#endif
}

/* With `flips`, int8 becomes uint8 by adding 128. The last word may overlap the one before it. */
TC_INLINE void tc_move_bytes(uint8_t *to, uint8_t *from, int32_t bytes, int flips) {
    const int32_t mask = flips ? (int32_t)0x80808080 : 0, odd = bytes & 3;
    if (bytes < 4) {
        if (bytes > 0) to[0] = from[0] ^ mask;
        if (bytes > 1) to[1] = from[1] ^ mask;
        if (bytes > 2) to[2] = from[2] ^ mask;
        return;
    }
    for (uint8_t *end = from + (bytes & -16); from != end;) {
        int32_t a = tc_take_bytes(&from, 4), b = tc_take_bytes(&from, 4);
        int32_t c = tc_take_bytes(&from, 4), d = tc_take_bytes(&from, 4);
        tc_put_bytes(&to, 4, a ^ mask), tc_put_bytes(&to, 4, b ^ mask);
        tc_put_bytes(&to, 4, c ^ mask), tc_put_bytes(&to, 4, d ^ mask);
    }
    if (bytes & 8) {
        int32_t a = tc_take_bytes(&from, 4), b = tc_take_bytes(&from, 4);
        tc_put_bytes(&to, 4, a ^ mask), tc_put_bytes(&to, 4, b ^ mask);
    }
    if (bytes & 4) tc_put_bytes(&to, 4, tc_take_bytes(&from, 4) ^ mask);
    if (odd == 1) {
        *to = *from ^ mask;
    } else if (odd) {
        to += odd - 4, from += odd - 4;
        tc_put_bytes(&to, 4, tc_take_bytes(&from, 4) ^ mask);
    }
}

TC_INLINE void tc_fill_bytes(uint8_t *to, int32_t bytes, uint8_t byte) {
    for (uint8_t *end = to + (bytes & -4); to != end;) tc_put_bytes(&to, 4, (int32_t)(byte * 0x01010101u));
    for (int32_t done = 0; done < (bytes & 3); done++) tc_put_u8(&to, 1, byte);
}

/* `from` is the first pixel's first tap, which lies at `rows_first` and `columns_first` of a padded axis. */
typedef struct {
    uint8_t *to, *from;
    int32_t channels, flips, fill, taps_follow, is_narrow;
    int32_t rows, rows_step, rows_stride, rows_taps, rows_dilation, rows_padded, rows_first, rows_extent;
    int32_t columns, columns_step, columns_stride, columns_taps, columns_dilation, columns_padded, columns_first,
        columns_extent;
} tc_gather_t;

#define TC_IS_INSIDE(g, axis, position) (!g->axis##_padded || (uint32_t)(position) < (uint32_t)g->axis##_extent)

TC_INLINE uint8_t tc_gather_fill(const tc_gather_t *g) { return g->fill + (g->flips ? 128 : 0); }

/* The window at row `y` and column `x`, which may be partly padding. */
TC_INLINE void tc_gather_window(const tc_gather_t *g, uint8_t *to, uint8_t *from, int32_t y, int32_t x, int is_run) {
    const int32_t run = g->columns_taps * g->channels;
    for (int32_t row = 0; row < g->rows_taps; row++, to += run, from += g->rows_dilation * g->rows_step) {
        if (tc_rarely(!TC_IS_INSIDE(g, rows, y + row * g->rows_dilation))) {
            tc_fill_bytes(to, run, tc_gather_fill(g));
        } else if (is_run) {
            tc_move_bytes(to, from, run, g->flips);
        } else {
            for (int32_t tap = 0, along = 0; tap < g->columns_taps; tap++, along += g->columns_dilation) {
                uint8_t *place = to + tap * g->channels;
                if (!TC_IS_INSIDE(g, columns, x + along)) tc_fill_bytes(place, g->channels, tc_gather_fill(g));
                else tc_move_bytes(place, from + along * g->columns_step, g->channels, g->flips);
            }
        }
    }
}

/* Only the bytes in `mask` need exist. */
TC_INLINE int32_t tc_take_masked(uint8_t **at, int32_t step, uint32_t mask) {
#ifdef TC_XPULP
    return tc_take_i32(at, step) & mask;
#else
    uint32_t word = 0;
    for (int place = 0; place < 4; place++)
        if (mask >> 8 * place & 1) word |= (uint32_t)(*at)[place] << 8 * place;
    *at += step;
    return word;
#endif
}

/* The low bytes of a word. */
TC_INLINE uint32_t tc_byte_mask(int32_t bytes) { return bytes >= 4 ? ~0u : (1u << 8 * tc_greatest(bytes, 0)) - 1; }

/* The same where several taps make a word, and neither axis is dilated. It goes down one column of words at a time. */
TC_INLINE void tc_gather_narrow(const tc_gather_t *g, uint8_t *to, uint8_t *from, int32_t y, int32_t x) {
    const int32_t run = g->columns_taps * g->channels, fill = tc_gather_fill(g) * 0x01010101u;
    int32_t above = g->rows_padded ? tc_least(tc_greatest(-y, 0), g->rows_taps) : 0;
    int32_t inside = g->rows_padded ? tc_greatest(tc_least(g->rows_extent - y, g->rows_taps), above) : g->rows_taps;
    for (int32_t done = 0; done < run; done += 4) {
        int32_t offset = tc_least(done, run - 4), before = -x * g->channels - offset;
        uint32_t mask = g->columns_padded ? tc_byte_mask(before + g->columns_extent * g->channels) & ~tc_byte_mask(before) : ~0u;
        int32_t rest = (fill & ~mask) | (g->flips ? 0x80808080u & mask : 0);
        uint8_t *at = to + offset, *source = from + offset + above * g->rows_step;
        for (uint8_t *end = to + offset + above * run; at != end;) tc_put_bytes(&at, run, fill);
        for (uint8_t *end = to + offset + inside * run; mask && at != end;)
            tc_put_bytes(&at, run, tc_take_masked(&source, g->rows_step, mask) ^ rest);
        for (uint8_t *end = to + offset + g->rows_taps * run; at != end;) tc_put_bytes(&at, run, fill);
    }
}

/* Puts each pixel's window side by side. Each core takes an equal stretch of the pixels. */
TC_INLINE void tc_gather(int32_t core, const tc_gather_t *g) {
    const int32_t run = g->columns_taps * g->channels, last_tap = (g->columns_taps - 1) * g->columns_dilation;
    const int32_t last_row = (g->rows_taps - 1) * g->rows_dilation, tap_step = g->rows_dilation * g->rows_step;
    int32_t pixels = g->rows * g->columns, share = (uint32_t)(pixels + TC_CORES - 1) / TC_CORES;
    int32_t left = tc_least(share, pixels - share * core);
    if (left <= 0) return;
    uint8_t *to = g->to + share * core * g->rows_taps * run;
    for (int32_t row = share * core / g->columns, column = share * core - row * g->columns; left; row++, column = 0) {
        int32_t count = tc_least(left, g->columns - column), y = g->rows_first + row * g->rows_stride;
        int32_t x = g->columns_first + column * g->columns_stride, end = x + count * g->columns_stride;
        uint8_t *from = g->from + row * g->rows_stride * g->rows_step + column * g->columns_stride * g->columns_step;
        int rows_inside = TC_IS_INSIDE(g, rows, y) && TC_IS_INSIDE(g, rows, y + last_row);
        for (left -= count; x != end; x += g->columns_stride, from += g->columns_stride * g->columns_step) {
            int is_run = g->taps_follow && TC_IS_INSIDE(g, columns, x) && TC_IS_INSIDE(g, columns, x + last_tap);
            if (g->rows_taps == 3 && run <= 16 && !tc_rarely(!(is_run && rows_inside))) { /* Most first layers. */
                tc_move_bytes(to, from, run, g->flips);
                tc_move_bytes(to + run, from + tap_step, run, g->flips);
                tc_move_bytes(to + 2 * run, from + 2 * tap_step, run, g->flips);
            } else if (g->is_narrow) {
                tc_gather_narrow(g, to, from, y, x);
            } else {
                tc_gather_window(g, to, from, y, x, is_run);
            }
            to += g->rows_taps * run;
        }
    }
}

#endif
