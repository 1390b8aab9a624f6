/* The cores' instructions for float16 and bfloat16, each beside its meaning in C. Both chips' models agree on these.
 *
 * A number is its bits, in the low half of a word. A pair is two in one word, and travels as the float of those bits.
 */
#ifndef TC_HALVES_H
#define TC_HALVES_H

#include "tc_xpulp.h"

TC_INLINE float tc_from_bf16(uint32_t bits) { return tc_float32(bits << 16); }

#if defined(TC_XPULP) && defined(TC_FLOAT_REGISTER)

TC_INLINE float tc_from_f16(uint32_t bits) {
    float value;
    __asm__("tc_r_type 0x53, 0, 0x20, %0, %1, x2" : "=" TC_FLOAT_REGISTER(value) : TC_FLOAT_REGISTER(tc_float32(bits)));
    return value;
}

#define TC_HALF(suffix, form)                                              \
    TC_INLINE uint16_t tc_to_##suffix(float value) {                       \
        float half;                                                        \
        __asm__("tc_r_type 0x53, " #form ", 0x22, %0, %1, x0"              \
                : "=" TC_FLOAT_REGISTER(half) : TC_FLOAT_REGISTER(value)); \
        return tc_bits32(half);                                            \
    }

TC_HALF(f16, 0)
TC_HALF(bf16, 5)

#else

TC_INLINE float tc_from_f16(uint32_t bits) {
    const uint32_t size = tc_bits32(tc_float32((bits & 0x7FFF) << 13) * 0x1p112f);
    return tc_float32(size | (bits & 0x8000) << 16 | ((bits & 0x7C00) == 0x7C00 ? 0x7F800000 : 0));
}

TC_INLINE uint32_t tc_without_low_bits(uint32_t bits, int count) {
    return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count; /* Ties go to even. */
}

TC_INLINE uint16_t tc_to_bf16(float value) { return value != value ? 0x7FC0 : tc_without_low_bits(tc_bits32(value), 16); }

TC_FUNCTION TC_UNUSED uint16_t tc_to_f16(float value) {
    const uint32_t sign = tc_bits32(value) >> 16 & 0x8000;
    const float size = fabsf(value);
    if (value != value) return 0x7E00;
    if (size >= 65520) return sign | 0x7C00;
    if (size < 0x1p-14f) return sign | (tc_bits32(size + 0.5f) - tc_bits32(0.5f)); /* Its last place is 2^-24. */
    return sign | tc_without_low_bits(tc_bits32(size) - (112u << 23), 13);
}

/* What the product kernel's loops do to pairs. Each sum is rounded to 16 bits. */
#define TC_PAIRS(suffix)                                                                               \
    TC_FUNCTION TC_UNUSED float tc_add_products_##suffix(float sums, float a, float b) {               \
        uint32_t pair = 0;                                                                             \
        for (int shift = 0; shift < 32; shift += 16) {                                                 \
            const float sum = fmaf(tc_from_##suffix(tc_bits32(a) >> shift),                            \
                                   tc_from_##suffix(tc_bits32(b) >> shift),                            \
                                   tc_from_##suffix(tc_bits32(sums) >> shift));                        \
            pair |= (uint32_t)tc_to_##suffix(sum) << shift;                                            \
        }                                                                                              \
        return tc_float32(pair);                                                                       \
    }

TC_PAIRS(f16)
TC_PAIRS(bf16)

#endif

#endif
