/* 64 MiB of constants and as much of zeroed data, reachable to the last byte. */
#include <stdio.h>

#include "tc_runtime.h"

enum { BYTES = 64 << 20 };

static const volatile uint8_t weights[BYTES] TC_L2_CONST = {[BYTES - 1] = 42};
static volatile uint8_t arena[BYTES] TC_L2_DATA;

int main(void) {
    arena[BYTES - 1] += weights[BYTES - 1];
    printf("last %d\n", arena[BYTES - 1]);
    return 0;
}
