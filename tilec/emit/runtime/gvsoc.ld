/* Everything is loaded straight into L2. L1 starts with a few words of the runtime; the cluster's stacks end it. */
OUTPUT_ARCH(riscv)
ENTRY(_start)

MEMORY {
    L1 : ORIGIN = 0x10000000, LENGTH = 128K
    L2 : ORIGIN = 0x1C000000, LENGTH = __l2_bytes
    WEIGHT_MEMORY : ORIGIN = 0x10800000, LENGTH = 4M
}

/* L1 is in no segment: the cluster is off while the program loads. */
PHDRS {
    code PT_LOAD;
    data PT_LOAD;
    tls PT_TLS;
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text .text.*) } > L2 :code
    /* The first 64 KiB are the controller's private banks, which DMA reads at half the speed. */
    .rodata MAX(ALIGN(8), ORIGIN(L2) + 64K) : { *(.rodata .rodata.*) } > L2
    .data : {
        *(.data .data.*)
        __global_pointer$ = . + 0x800;
        *(.srodata .srodata.* .sdata .sdata.*)
    } > L2 :data

    /* libm's errno is thread-local; all cores share one copy. The word keeps the section in the file. */
    .tdata : ALIGN(8) { __tls_start = .; LONG(0) *(.tdata .tdata.* .tbss .tbss.*) } > L2 :data :tls
    .bss (NOLOAD) : ALIGN(32) {
        __bss_start = .;
        *(.sbss .sbss.* .bss .bss.* COMMON)
        . = ALIGN(32);
        __bss_end = .;
    } > L2 :data
    .controller_stack (NOLOAD) : { . += 8K; __controller_stack_top = .; } > L2

    .l1 (NOLOAD) : { *(.l1) } > L1 :NONE
    __l1_free_start = ALIGN(ADDR(.l1) + SIZEOF(.l1), 8);

    .weightmem_sram (NOLOAD) : { *(.weightmem_sram) } > WEIGHT_MEMORY :NONE

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
