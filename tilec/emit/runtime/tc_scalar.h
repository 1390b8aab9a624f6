/* Scalar operations that C lacks, or leaves undefined for some operands. */
#ifndef TC_SCALAR_H
#define TC_SCALAR_H

#include <math.h>
#include <stdint.h>

#define TC_UNUSED __attribute__((unused))
#define tc_rarely(condition) __builtin_expect(condition, 0)
#define TC_INLINE static inline __attribute__((always_inline))
/* Kernels and stages stay functions of their own: layers share them, and the stack does not grow with the model. */
#define TC_FUNCTION static __attribute__((noinline))

/* min and max give their first operand if either is NaN. */
#define TC_ORDERED(suffix, type)                                    \
    TC_INLINE type tc_min_##suffix(type a, type b) { return b < a ? b : a; } \
    TC_INLINE type tc_max_##suffix(type a, type b) { return a < b ? b : a; } \
    TC_INLINE int tc_lt_##suffix(type a, type b) { return a < b; }  \
    TC_INLINE int tc_le_##suffix(type a, type b) { return a <= b; } \
    TC_INLINE int tc_eq_##suffix(type a, type b) { return a == b; } \
    TC_INLINE int tc_ne_##suffix(type a, type b) { return a != b; }

/* Dividing by zero gives zero. */
#define TC_INTEGERS(bits)                                                                              \
    TC_ORDERED(i##bits, int##bits##_t)                                                                 \
    TC_ORDERED(u##bits, uint##bits##_t)                                                                \
    TC_INLINE int##bits##_t tc_abs_i##bits(int##bits##_t a) { return a < 0 ? -a : a; }                 \
    TC_INLINE uint##bits##_t tc_abs_u##bits(uint##bits##_t a) { return a; }                            \
    TC_INLINE int##bits##_t tc_div_i##bits(int##bits##_t a, int##bits##_t b) {                         \
        return b == 0 ? 0 : b == -1 ? -a : a / b;                                                      \
    }                                                                                                  \
    TC_INLINE int##bits##_t tc_rem_i##bits(int##bits##_t a, int##bits##_t b) {                         \
        return b == 0 || b == -1 ? 0 : a % b;                                                          \
    }                                                                                                  \
    TC_INLINE uint##bits##_t tc_div_u##bits(uint##bits##_t a, uint##bits##_t b) { return b ? a / b : 0; } \
    TC_INLINE uint##bits##_t tc_rem_u##bits(uint##bits##_t a, uint##bits##_t b) { return b ? a % b : 0; }

#define TC_FLOATS(bits, type)                             \
    TC_ORDERED(f##bits, type)                             \
    typedef union {                                       \
        type real;                                        \
        uint##bits##_t whole;                             \
    } tc_pun##bits##_t;                                   \
    TC_INLINE type tc_float##bits(uint##bits##_t a) { return ((tc_pun##bits##_t){.whole = a}).real; } \
    TC_INLINE uint##bits##_t tc_bits##bits(type a) { return ((tc_pun##bits##_t){.real = a}).whole; }

TC_INTEGERS(8)
TC_INTEGERS(16)
TC_INTEGERS(32)
TC_INTEGERS(64)
TC_FLOATS(32, float)
TC_FLOATS(64, double)

#endif
