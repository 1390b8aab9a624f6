/* Reset and trap entry of the controller and of every cluster core. */
#include "tc_chip.h"

    .section .vectors, "ax"
    .option push
    .option norvc
    .option norelax
vectors:
    .rept 32
    j trap
    .endr

    .global _start
_start:
    la gp, __global_pointer$
    .option pop
    la tp, __tls_start
    la t0, vectors
    csrw mtvec, t0
    csrr a0, mhartid
    li t0, TC_CONTROLLER_HART
    beq a0, t0, controller
    la t0, tc_stack_tops
    slli t1, a0, 2
    add t0, t0, t1
    lw sp, 0(t0)
    tail tc_core_main

controller:
    la sp, __controller_stack_top
    la t0, __bss_start
    la t1, __bss_end
1:  .irp offset, 0, 4, 8, 12, 16, 20, 24, 28
    sw zero, \offset(t0)
    .endr
    addi t0, t0, 32
    bltu t0, t1, 1b
    li a0, 0
    li a1, 0
    call main
    tail _exit

/* The core's own stack may be the fault. The first core to arrive reports on the controller's, and ends the run. */
trap:
    csrr a0, mhartid
    la t0, trapped_hart
    lw t1, 0(t0)
    bgez t1, halt
    sw a0, 0(t0)
    li t1, 100
2:  addi t1, t1, -1
    bnez t1, 2b
    lw t1, 0(t0)
    bne t1, a0, halt
    la sp, __controller_stack_top
    csrr a1, mcause
    csrr a2, mepc
    tail tc_report_trap
halt:
    j halt

    .data
    .balign 4
trapped_hart:
    .word -1
