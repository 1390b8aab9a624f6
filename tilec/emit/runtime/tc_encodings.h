/* Assembler macros that encode an instruction from its fields, for instructions that the assembler has no name for.
 *
 * The vendors' binutils 2.28 have no directive for that, so each register's name is given its number here. They, later
 * binutils and clang make the same bytes of these macros. Link-time optimisation would part them from their users.
 *
 *     tc_r_type opcode, funct3, funct7, rd, rs1, rs2
 *     tc_i_type opcode, funct3, rd, rs1, immediate
 *     tc_s_type opcode, funct3, rs2, rs1, immediate
 */
#ifndef TC_ENCODINGS_H
#define TC_ENCODINGS_H

__asm__(".macro tc_number_registers names:vararg\n"
        ".set .Ltc_next, 0\n"
        ".irp name, \\names\n"
        ".set .Ltc_register_\\name, .Ltc_next\n"
        ".set .Ltc_next, .Ltc_next + 1\n"
        ".endr\n"
        ".endm\n"
        "tc_number_registers zero, ra, sp, gp, tp, t0, t1, t2, s0, s1, a0, a1, a2, a3, a4, a5, a6, a7, "
        "s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, t3, t4, t5, t6\n"
        "tc_number_registers x0, x1, x2, x3, x4, x5, x6, x7, x8, x9, x10, x11, x12, x13, x14, x15, x16, x17, "
        "x18, x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, x29, x30, x31\n"
        "tc_number_registers ft0, ft1, ft2, ft3, ft4, ft5, ft6, ft7, fs0, fs1, fa0, fa1, fa2, fa3, fa4, fa5, fa6, fa7, "
        "fs2, fs3, fs4, fs5, fs6, fs7, fs8, fs9, fs10, fs11, ft8, ft9, ft10, ft11\n"

        /* Every format is these three fields around rs1. Unlike .word, .4byte never pads. */
        ".macro tc_encode opcode, funct3, low5, rs1, high12\n"
        ".4byte (\\opcode) | ((\\low5) << 7) | ((\\funct3) << 12) | (.Ltc_register_\\rs1 << 15) | ((\\high12) << 20)\n"
        ".endm\n"

        ".macro tc_check_immediate immediate\n"
        ".if ((\\immediate) < -2048) || ((\\immediate) > 2047)\n"
        ".error \"an immediate has only 12 bits\"\n"
        ".endif\n"
        ".endm\n"

        ".macro tc_r_type opcode, funct3, funct7, rd, rs1, rs2\n"
        "tc_encode \\opcode, \\funct3, .Ltc_register_\\rd, \\rs1, (((\\funct7)<<5)|.Ltc_register_\\rs2)\n"
        ".endm\n"

        ".macro tc_i_type opcode, funct3, rd, rs1, immediate\n"
        "tc_check_immediate \\immediate\n"
        "tc_encode \\opcode, \\funct3, .Ltc_register_\\rd, \\rs1, ((\\immediate)&0xFFF)\n"
        ".endm\n"

        ".macro tc_s_type opcode, funct3, rs2, rs1, immediate\n"
        "tc_check_immediate \\immediate\n"
        "tc_encode \\opcode, \\funct3, ((\\immediate)&0x1F), \\rs1, (((\\immediate)&0xFE0)|.Ltc_register_\\rs2)\n"
        ".endm");

#endif
