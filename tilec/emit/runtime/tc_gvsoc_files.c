/* Files in the simulator's working directory, through semihosting. */
#include <stdio.h>
#include <string.h>

#include "tc_runtime.h"

enum { SEMIHOST_OPEN = 1, SEMIHOST_CLOSE = 2, SEMIHOST_READ = 6, SEMIHOST_SEEK = 10 };

static int semihost(int operation, uint32_t first, uint32_t second, uint32_t third) {
    uint32_t arguments[3] = {first, second, third};
    register int result __asm__("a0") = operation;
    register uint32_t block __asm__("a1") = operation == SEMIHOST_CLOSE ? first : (uint32_t)arguments;
    __asm__ volatile(".balign 16\n.option push\n.option norvc\nslli x0, x0, 31\nebreak\nsrai x0, x0, 7\n.option pop"
                     : "+r"(result)
                     : "r"(block), "m"(arguments)
                     : "memory");
    return result;
}

int tc_read_image(const char *image_file, uint32_t offset, void *to, uint32_t bytes) {
    int file = semihost(SEMIHOST_OPEN, (uint32_t)image_file, 0, strlen(image_file));
    if (file < 0)
        return -1;
    int failed = semihost(SEMIHOST_SEEK, file, offset, 0) || semihost(SEMIHOST_READ, file, (uint32_t)to, bytes);
    semihost(SEMIHOST_CLOSE, file, 0, 0);
    return -failed;
}
