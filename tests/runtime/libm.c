/* Prints libm's results on ordinary and on special values, and what the helpers that it compares with say. */
#include <math.h>
#include <stdio.h>

#ifdef __riscv_zfinx
int __eqsf2(float, float), __nesf2(float, float), __ltsf2(float, float), __lesf2(float, float);
int __gtsf2(float, float), __gesf2(float, float), __unordsf2(float, float);
#define COMPARE(a, relation, b, helper) (helper(a, b) relation 0)
#define UNORDERED __unordsf2
#else
#define COMPARE(a, relation, b, helper) (a relation b)
#define UNORDERED isunordered
#endif
#define COUNT(array) (sizeof array / sizeof *array)

static const float values[] = {0.0f, -0.0f, 0.3f, -0.7f, 1.0f, 2.5f, -40.5f, 3e9f, 1e-40f, INFINITY, NAN};
static float (*volatile unary[])(float) = {sqrtf, logf, expf, sinf, tanf, asinf, atanf, coshf, rintf, floorf};
static float (*volatile binary[])(float, float) = {powf, fmodf, atan2f};
static float (*volatile fused)(float, float, float) = fmaf;

static int relations(float a, float b) {
    return COMPARE(a, ==, b, __eqsf2) | COMPARE(a, !=, b, __nesf2) << 1 | COMPARE(a, <, b, __ltsf2) << 2 |
           COMPARE(a, <=, b, __lesf2) << 3 | COMPARE(a, >, b, __gtsf2) << 4 | COMPARE(a, >=, b, __gesf2) << 5 |
           UNORDERED(a, b) << 6;
}

int main(void) {
    for (unsigned first = 0; first < COUNT(values); first++) {
        float a = values[first];
        for (unsigned function = 0; function < COUNT(unary); function++)
            printf("unary %u of %g: %.9g\n", function, a, unary[function](a));
        for (unsigned second = 0; second < COUNT(values); second++) {
            float b = values[second];
            for (unsigned function = 0; function < COUNT(binary); function++)
                printf("binary %u of %g, %g: %.9g\n", function, a, b, binary[function](a, b));
            printf("rounding error of %g * %g: %.9g\n", a, b, fused(a, b, -a * b));
            printf("relations of %g, %g: %d\n", a, b, relations(a, b));
        }
    }
    return 0;
}
