/* Toolchains ship no C library for floats in integer registers. The one for cores without an FPU has the same calling
 * convention, and calls these functions for its float arithmetic. Defined here, they keep libm on the FPU. */
#include <stdint.h>

#ifdef __riscv_zfinx

float __addsf3(float a, float b) { return a + b; }
float __subsf3(float a, float b) { return a - b; }
float __mulsf3(float a, float b) { return a * b; }
float __divsf3(float a, float b) { return a / b; }

int32_t __fixsfsi(float a) { return (int32_t)a; }
uint32_t __fixunssfsi(float a) { return (uint32_t)a; }
float __floatsisf(int32_t a) { return (float)a; }
float __floatunsisf(uint32_t a) { return (float)a; }

/* The caller compares the result with 0 as it would have compared `a` with `b`. */
int __eqsf2(float a, float b) { return a != b; }
int __nesf2(float a, float b) { return a != b; }
int __ltsf2(float a, float b) { return -(a < b); }
int __lesf2(float a, float b) { return !(a <= b); }
int __gtsf2(float a, float b) { return a > b; }
int __gesf2(float a, float b) { return (a >= b) - 1; }
int __unordsf2(float a, float b) { return a != a || b != b; }

float sqrtf(float a) {
    __asm__("fsqrt.s %0, %0" : "+r"(a));
    return a;
}

float fmaf(float a, float b, float c) {
    __asm__("fmadd.s %0, %0, %1, %2" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

#endif
