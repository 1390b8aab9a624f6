/* A network's part of the SRAM beside N-EUREKA. The linker hands out the parts, and fails if they do not fit. */
#ifndef TC_WEIGHT_MEMORY_H
#define TC_WEIGHT_MEMORY_H

#include "tc_runtime.h"
#include "tc_scalar.h"

/* The accelerator reads a word past its weights. A part takes no room in the program, as the cluster is off while that
 * loads. */
#ifdef TC_EMULATED_H
#define TC_WEIGHT_MEMORY(name, bytes) static uint8_t name[bytes] TC_L2_DATA
#else
#define tc_weight_region(start, bytes) 0
#define TC_WEIGHT_MEMORY(name, bytes)                                                             \
    __asm__(".pushsection .weightmem_sram, \"aw\", @nobits\n.balign 4\n" #name ": .space " #bytes " + 4\n.popsection"); \
    extern uint8_t name[]
#endif

/* Both sides are on whole words. */
TC_FUNCTION TC_UNUSED void tc_fill_weight_memory(uint8_t *to, const uint8_t *from, uint32_t bytes) {
    for (uint32_t word = 0; word < bytes / 4; word++) ((volatile uint32_t *)to)[word] = ((const uint32_t *)from)[word];
}

TC_INLINE int tc_load_weight_memory(uint8_t *to, const char *image_file, uint32_t offset, uint32_t bytes) {
    static uint8_t chunk[4096] TC_L2_DATA;
    for (uint32_t done = 0; done < bytes; done += sizeof chunk) {
        uint32_t count = tc_min_u32(bytes - done, sizeof chunk);
        if (tc_read_image(image_file, offset + done, chunk, count)) return -1;
        tc_fill_weight_memory(to + done, chunk, count);
    }
    return 0;
}

#endif
