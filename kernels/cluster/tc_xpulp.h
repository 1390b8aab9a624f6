/* The Xpulpv2 instructions that kernels use, encoded for any assembler, each beside its meaning in C. */
#ifndef TC_XPULP_H
#define TC_XPULP_H

#include <string.h>

#include "tc_runtime.h"
#include "tc_scalar.h"

/* Both chips' SDKs keep floats in integer registers. Their gcc 7 shows that only by passing hardware floats as software
 * ones. Floats have named instructions throughout, so the assembler would reject a wrong guess. */
#if defined(__riscv_zfinx) || (defined(__pulp__) && defined(__riscv_flen) && defined(__riscv_float_abi_soft))
#define TC_ZFINX 1
#define TC_FLOAT_REGISTER "r"
#elif defined(__riscv_flen)
#define TC_FLOAT_REGISTER "f"
#endif

#ifdef TC_XPULP

#include "tc_encodings.h"

#define TC_BINARY(name, code, meaning)                                            \
    TC_INLINE int32_t name(int32_t a, int32_t b) {                                \
        int32_t result;                                                           \
        __asm__("tc_r_type " code ", %0, %1, %2" : "=r"(result) : "r"(a), "r"(b)); \
        return result;                                                            \
    }
#define TC_UPDATE(name, code, meaning)                                            \
    TC_INLINE int32_t name(int32_t old, int32_t a, int32_t b) {                   \
        __asm__("tc_r_type " code ", %0, %1, %2" : "+r"(old) : "r"(a), "r"(b));    \
        return old;                                                               \
    }

/* `bits` is a literal. It is encoded in the place of a register. */
#define TC_CLIP(form, a, field)                                                                             \
    __extension__({                                                                                         \
        int32_t clipped;                                                                                    \
        __asm__("tc_r_type 0x33, " #form ", 0x0A, %0, %1, x%2" : "=r"(clipped) : "r"(a), "i"(field));        \
        clipped;                                                                                            \
    })
#define tc_clip_signed(a, bits) TC_CLIP(1, a, bits)
#define tc_clip_unsigned(a, bits) TC_CLIP(2, a, (bits) + 1)

#define TC_IS_IMMEDIATE(step) (__builtin_constant_p(step) && (step) >= -2048 && (step) < 2048)
#define TC_STEPPING(suffix, type, load_form, load_code, store_form)                                              \
    TC_INLINE int32_t tc_take_##suffix(uint8_t **at, int32_t step) {                                             \
        int32_t value;                                                                                           \
        if (TC_IS_IMMEDIATE(step))                                                                               \
            __asm__ volatile("tc_i_type 0x0B, " #load_form ", %0, %1, %2"                                         \
                             : "=r"(value), "+r"(*at) : "i"(step) : "memory");                                   \
        else                                                                                                     \
            __asm__ volatile("tc_r_type 0x0B, 7, " #load_code ", %0, %1, %2"                                     \
                             : "=r"(value), "+r"(*at) : "r"(step) : "memory");                                   \
        return value;                                                                                            \
    }                                                                                                            \
    TC_INLINE void tc_put_##suffix(uint8_t **at, int32_t step, int32_t value) {                                  \
        if (TC_IS_IMMEDIATE(step))                                                                               \
            __asm__ volatile("tc_s_type 0x2B, " #store_form ", %1, %0, %2"                                        \
                             : "+r"(*at) : "r"(value), "i"(step) : "memory");                                    \
        else                                                                                                     \
            __asm__ volatile("tc_r_type 0x2B, 4+" #store_form ", 0, %2, %0, %1"                                   \
                             : "+r"(*at) : "r"(value), "r"(step) : "memory");                                    \
    }

/* Repeats `body`, which is `length` instructions (at least 2), `count` times (at least once). It starts on a word, so
 * that a turn's first instruction takes one fetch. A loop within another has level 0, and must not ask for that again:
 * where compressed code is off, clang would pad with zeros. */
#define TC_NESTED_LOOP(level, count, length, body) "tc_i_type 0x7B, 4, x" #level ", " count ", 2*" #length "\n" body
#define TC_HARDWARE_LOOP(level, count, length, body) \
    ".balign 4\n.option push\n.option norvc\n" TC_NESTED_LOOP(level, count, length, body) ".option pop\n"

/* What a statement with a hardware loop overwrites. The vendors' gcc makes such loops too, but none around this. */
#if defined(__pulp__) && !defined(__clang__)
#define TC_LOOP_CLOBBERS "memory", "lc0", "ls0", "le0", "lc1", "ls1", "le1"
#else
#define TC_LOOP_CLOBBERS "memory"
#endif

#else

#define TC_BINARY(name, code, meaning) \
    TC_INLINE int32_t name(int32_t a, int32_t b) { return meaning; }
#define TC_UPDATE(name, code, meaning) \
    TC_INLINE int32_t name(int32_t old, int32_t a, int32_t b) { return meaning; }

#define tc_clip_signed(a, bits) tc_min_i32(tc_max_i32(a, -(1 << ((bits)-1))), (1 << ((bits)-1)) - 1)
#define tc_clip_unsigned(a, bits) tc_min_i32(tc_max_i32(a, 0), (1 << (bits)) - 1)

#define TC_STEPPING(suffix, type, load_form, load_code, store_form)             \
    TC_INLINE int32_t tc_take_##suffix(uint8_t **at, int32_t step) {            \
        *at += step;                                                            \
        return *(type *)(*at - step);                                           \
    }                                                                           \
    TC_INLINE void tc_put_##suffix(uint8_t **at, int32_t step, int32_t value) { \
        *(type *)*at = (type)value;                                             \
        *at += step;                                                            \
    }

TC_INLINE int32_t tc_byte(int32_t word, int place, int is_signed) {
    return is_signed ? (int8_t)(word >> 8 * place) : (uint8_t)(word >> 8 * place);
}

TC_FUNCTION TC_UNUSED int32_t tc_sum_products(int32_t a, int32_t b, int a_signed, int b_signed) {
    int32_t sum = 0;
    for (int place = 0; place < 4; place++) sum += tc_byte(a, place, a_signed) * tc_byte(b, place, b_signed);
    return sum;
}

TC_INLINE int32_t tc_add_in_lanes(int32_t a, int32_t b, uint32_t top_bits) {
    return ((a & ~top_bits) + (b & ~top_bits)) ^ ((a ^ b) & top_bits);
}
TC_FUNCTION TC_UNUSED int32_t tc_pick_bytes(int32_t old, int32_t a, int32_t picks) {
    uint32_t word = 0;
    for (int place = 0; place < 4; place++) {
        int pick = tc_byte(picks, place, 0);
        word |= (uint32_t)tc_byte(pick & 4 ? a : old, pick & 3, 0) << 8 * place;
    }
    return (int32_t)word;
}

TC_FUNCTION TC_UNUSED int32_t tc_greater_bytes(int32_t a, int32_t b, int is_signed) {
    int32_t picks = 0x03020100;
    for (int place = 0; place < 4; place++)
        picks |= (tc_byte(b, place, is_signed) > tc_byte(a, place, is_signed)) << (8 * place + 2);
    return tc_pick_bytes(a, b, picks);
}

#endif

TC_BINARY(tc_multiply, "0x33, 0, 0x01", a * b) /* A plain mul, but the compiler leaves it where it stands. */
TC_BINARY(tc_p_min, "0x33, 4, 0x02", tc_min_i32(a, b))
TC_BINARY(tc_p_max, "0x33, 6, 0x02", tc_max_i32(a, b))
TC_BINARY(tc_add4, "0x57, 1, 0x00", tc_add_in_lanes(a, b, 0x80808080))
TC_BINARY(tc_add2, "0x57, 0, 0x00", tc_add_in_lanes(a, b, 0x80008000))
TC_BINARY(tc_max4_s, "0x57, 1, 0x18", tc_greater_bytes(a, b, 1))
TC_BINARY(tc_max4_u, "0x57, 1, 0x1C", tc_greater_bytes(a, b, 0))
TC_BINARY(tc_dot4_ss, "0x57, 1, 0x4C", tc_sum_products(a, b, 1, 1))
TC_BINARY(tc_dot4_us, "0x57, 1, 0x44", tc_sum_products(a, b, 0, 1))
TC_BINARY(tc_dot4_uu, "0x57, 1, 0x40", tc_sum_products(a, b, 0, 0))
TC_UPDATE(tc_add_dot4_ss, "0x57, 1, 0x5C", old + tc_sum_products(a, b, 1, 1))
TC_UPDATE(tc_add_dot4_us, "0x57, 1, 0x54", old + tc_sum_products(a, b, 0, 1))
TC_UPDATE(tc_add_dot4_uu, "0x57, 1, 0x50", old + tc_sum_products(a, b, 0, 0))
#define tc_dot4_su(a, b) tc_dot4_us(b, a)
#define tc_add_dot4_su(old, a, b) tc_add_dot4_us(old, b, a)
TC_UPDATE(tc_mac, "0x33, 0, 0x21", old + a * b)
TC_UPDATE(tc_p_addn, "0x5B, 2, 0x20", (old + a) >> (b & 31))
/* Each byte of the last operand picks one: 0 to 3 from the first operand, 4 to 7 from the second. */
TC_UPDATE(tc_shuffle, "0x57, 1, 0x64", tc_pick_bytes(old, a, b))

/* The compiler cannot see through an instruction, so constants go around it. */
#define TC_CONSTANTS(a, b) (__builtin_constant_p(a) && __builtin_constant_p(b))
TC_INLINE int32_t tc_least(int32_t a, int32_t b) { return TC_CONSTANTS(a, b) ? tc_min_i32(a, b) : tc_p_min(a, b); }
TC_INLINE int32_t tc_greatest(int32_t a, int32_t b) { return TC_CONSTANTS(a, b) ? tc_max_i32(a, b) : tc_p_max(a, b); }
TC_INLINE int32_t tc_add_shift(int32_t a, int32_t b, int32_t shift) {
    return TC_CONSTANTS(a, b) ? (a + b) >> (shift & 31) : tc_p_addn(a, b, shift);
}

/* tc_take and tc_put load and store at `*at`, then move it on by `step` bytes. */
TC_STEPPING(i8, int8_t, 0, 0x00, 0)
TC_STEPPING(u8, uint8_t, 4, 0x20, 0)
TC_STEPPING(i16, int16_t, 1, 0x08, 1)
TC_STEPPING(u16, uint16_t, 5, 0x28, 1)
TC_STEPPING(i32, int32_t, 2, 0x10, 2)

/* Only integer registers have these instructions. */
#if defined(TC_XPULP) && defined(TC_ZFINX)
TC_INLINE float tc_take_f32(uint8_t **at, int32_t step) { return tc_float32(tc_take_i32(at, step)); }
TC_INLINE void tc_put_f32(uint8_t **at, int32_t step, float value) { tc_put_i32(at, step, tc_bits32(value)); }
#else
TC_INLINE float tc_take_f32(uint8_t **at, int32_t step) {
    float value = *(float *)*at;
    *at += step;
    return value;
}
TC_INLINE void tc_put_f32(uint8_t **at, int32_t step, float value) {
    *(float *)*at = value;
    *at += step;
}
#endif

/* Four bytes at any alignment. */
TC_INLINE int32_t tc_take_bytes(uint8_t **at, int32_t step) {
#ifdef TC_XPULP
    return tc_take_i32(at, step);
#else
    int32_t word;
    memcpy(&word, *at, 4);
    *at += step;
    return word;
#endif
}

/* A compiler would load the number from L2, which takes 17 cycles. */
TC_INLINE float tc_number(uint32_t bits) {
#if defined(TC_XPULP) && defined(TC_ZFINX)
    __asm__("" : "+r"(bits));
    return tc_float32(bits);
#elif defined(TC_XPULP) && defined(TC_FLOAT_REGISTER)
    float number;
    __asm__("fmv.w.x %0, %1" : "=f"(number) : "r"(bits));
    return number;
#else
    return tc_float32(bits);
#endif
}

/* The cores share one slow divider. Given the rounded reciprocal, one correction gives the same bits as a division,
 * as long as nothing comes near overflow or underflow. Outside that range the reciprocal is NaN. */
TC_INLINE int tc_is_moderate(float a) { return (tc_bits32(a) << 1) - ((127u - 40) << 24) < 80u << 24; }
TC_INLINE float tc_reciprocal(float divisor) { return tc_is_moderate(divisor) ? 1 / divisor : tc_number(0x7FC00000); }
TC_INLINE float tc_divide(float a, float divisor, float reciprocal) {
    float guess = a * reciprocal;
    if (tc_rarely(!tc_is_moderate(guess))) return a == 0 && guess == 0 ? guess : a / divisor;
    return fmaf(fmaf(-guess, divisor, a), reciprocal, guess);
}

/* min and max without a taken branch. Unlike tc_min_f32 they put -0 below +0. The `of_number` forms need an `a` that is
 * not NaN. */
#ifdef TC_FLOAT_REGISTER
#define TC_EXTREME(name)                                                          \
    TC_INLINE float tc_f##name##_of_number(float a, float b) {                    \
        float result;                                                             \
        __asm__("f" #name ".s %0, %1, %2" : "=" TC_FLOAT_REGISTER(result)         \
                : TC_FLOAT_REGISTER(a), TC_FLOAT_REGISTER(b));                    \
        return result;                                                            \
    }                                                                             \
    TC_INLINE float tc_f##name(float a, float b) { return tc_rarely(a != a) ? a : tc_f##name##_of_number(a, b); }
#else
#define TC_EXTREME(name)                                                                       \
    TC_INLINE float tc_f##name##_of_number(float a, float b) { return tc_##name##_f32(a, b); } \
    TC_INLINE float tc_f##name(float a, float b) { return tc_##name##_f32(a, b); }
#endif
TC_EXTREME(min)
TC_EXTREME(max)
TC_INLINE float tc_fclamp(float a, float low, float high) {
    return tc_rarely(a != a) ? a : tc_fmin_of_number(high, tc_fmax_of_number(low, a));
}

/* Between a float and its bits, by one move. A compiler would make several, and each takes the FPU. */
TC_INLINE int32_t tc_result_bits(float a) {
#if defined(TC_FLOAT_REGISTER) && !defined(TC_ZFINX)
    int32_t bits;
    __asm__("fmv.x.w %0, %1" : "=r"(bits) : "f"(a));
    return bits;
#else
    return tc_bits32(a);
#endif
}

TC_INLINE float tc_result_float(int32_t bits) {
    float a = tc_float32(bits);
#if defined(TC_FLOAT_REGISTER) && !defined(TC_ZFINX)
    __asm__("" : "+f"(a));
#endif
    return a;
}

/* Whether `a` is a number of at most that size. */
TC_INLINE int tc_is_within(float a, uint32_t size_bits) {
    return __builtin_expect((uint32_t)tc_result_bits(a) << 1 <= size_bits << 1, 1);
}

/* Rounds and converts in one instruction. tc_rintf and its like stand in for calls to libm. */
#ifdef TC_FLOAT_REGISTER
#define TC_ROUNDING(name, mode)                                                              \
    TC_INLINE int32_t tc_##name##_i32(float a) {                                             \
        int32_t whole;                                                                       \
        __asm__("fcvt.w.s %0, %1, " #mode : "=r"(whole) : TC_FLOAT_REGISTER(a));             \
        return whole;                                                                        \
    }                                                                                        \
    TC_INLINE float tc_##name##f(float a) {                                                  \
        return fabsf(a) < tc_number(0x4B000000) ? copysignf(tc_##name##_i32(a), a) : a;      \
    }
#else
#define TC_ROUNDING(name, mode)                                                  \
    TC_INLINE int32_t tc_##name##_i32(float a) { return (int32_t)name##f(a); }   \
    TC_INLINE float tc_##name##f(float a) { return name##f(a); }
#endif
TC_ROUNDING(rint, rne)
TC_ROUNDING(floor, rdn)
TC_ROUNDING(ceil, rup)
TC_ROUNDING(trunc, rtz)

/* The fills and copies below need a positive length. */

TC_INLINE void tc_fill_words(uint8_t *to, int32_t word, int32_t words) {
#ifdef TC_XPULP
    __asm__ volatile(TC_HARDWARE_LOOP(0, "%2", 2, "sw %1, 0(%0)\naddi %0, %0, 4\n")
                     : "+&r"(to) : "r"(word), "r"(words) : TC_LOOP_CLOBBERS);
#else
    for (int32_t done = 0; done < words; done++) memcpy(to + 4 * done, &word, 4);
#endif
}

/* On the chip this goes on to the end of a word, on both sides. */
TC_INLINE void tc_copy_run(uint8_t *to, const uint8_t *from, int32_t bytes) {
#ifdef TC_XPULP
    int32_t words = (bytes + 3) >> 2, a, b, c;
    if (__builtin_constant_p(words) && words <= 3) {
        __asm__ volatile("lw %0, 0(%4)\n.if %5 > 1\nlw %1, 4(%4)\n.endif\n.if %5 > 2\nlw %2, 8(%4)\n.endif\n"
                         "sw %0, 0(%3)\n.if %5 > 1\nsw %1, 4(%3)\n.endif\n.if %5 > 2\nsw %2, 8(%3)\n.endif\n"
                         : "=&r"(a), "=&r"(b), "=&r"(c) : "r"(to), "r"(from), "i"(words) : "memory");
    } else {
        __asm__ volatile(TC_HARDWARE_LOOP(0, "%3", 2, "tc_i_type 0x0B, 2, %0, %2, 4\ntc_s_type 0x2B, 2, %0, %1, 4\n")
                         : "=&r"(a), "+&r"(to), "+&r"(from) : "r"(words) : TC_LOOP_CLOBBERS);
    }
#else
    memcpy(to, from, bytes);
#endif
}

/* Packs `count` items of 1, 2 or 4 bytes that lie `step` bytes apart. */
TC_INLINE void tc_copy_items(uint8_t *to, const uint8_t *from, int32_t step, int32_t count, int item_bytes) {
#ifdef TC_XPULP
    int32_t item;
    __asm__ volatile(TC_HARDWARE_LOOP(0, "%4", 2, "tc_r_type 0x0B, 7, 8*%5, %0, %2, %3\ntc_s_type 0x2B, %5, %0, %1, %6\n")
                     : "=&r"(item), "+&r"(to), "+&r"(from)
                     : "r"(step), "r"(count), "i"(item_bytes / 2), "i"(item_bytes)
                     : TC_LOOP_CLOBBERS);
#else
    for (int32_t done = 0; done < count; done++) memcpy(to + done * item_bytes, from + done * step, item_bytes);
#endif
}

TC_INLINE void tc_clear_bytes4(uint8_t *to) {
#ifdef TC_XPULP
    __asm__ volatile("sw zero, 0(%0)" ::"r"(to) : "memory");
#else
    memset(to, 0, 4);
#endif
}

#endif
