/* The inner loop of tc_products.h for floats in registers of their own. Include that file, not this one.
 *
 * Those registers have no post-increment load. So a turn of the loop takes several steps, and only the last one moves
 * the pointers: t0-t3 for the lanes, and p to s for the four columns. ft0-ft3 hold the lanes' items, and ft4 and ft5 the
 * weights in turn. A macro does nothing for a lane that the shape lacks.
 */
#define TC_FLOAT_MACROS(text)                                                                                    \
    ".macro open lane\n.if \\lane < %[lanes]\ntc_i_type 0x0B, 2, t\\lane, %[piece], 4\n.endif\n.endm\n"          \
    ".macro item lane\n.if \\lane < %[lanes]\nflw ft\\lane, 4*.Ltc_step(t\\lane)\n.endif\n.endm\n"               \
    ".macro weight to, at, column\n"                                                                             \
    ".if %[converts] && %[packed]\ntc_i_type 0x0B, %[form], t\\to, %[p], 1\n"                                    \
    ".elseif %[converts]\ntc_i_type 0x0B, %[form], t\\to, \\at, 1\n"                                             \
    ".elseif %[packed]\nflw ft\\to, 16*.Ltc_step+4*\\column(%[p])\n"                                             \
    ".else\nflw ft\\to, 4*.Ltc_step(\\at)\n.endif\n.endm\n"                                                      \
    ".macro convert weight\n.if %[converts]\nfcvt.s.w ft\\weight, t\\weight\n.endif\n.endm\n"                    \
    ".macro dot sum, lane, weight\n.if \\lane >= %[lanes]\n"                                                     \
    ".elseif %[code]\ntc_r_type 0x33, %[form], 0x48, \\sum, ft\\lane, ft\\weight\n"                              \
    ".else\nfmadd.s \\sum, ft\\lane, ft\\weight, \\sum\n.endif\n.endm\n"                                         \
    ".macro pass lane, at\n.if .Ltc_step == .Ltc_steps - 1\n"                                                    \
    ".if \\lane < %[lanes]\naddi t\\lane, t\\lane, 4*.Ltc_steps\n.endif\n"                                       \
    ".if %[converts] == 0 && (%[packed] == 0 || \\lane == 0)\naddi \\at, \\at, (4+12*%[packed])*.Ltc_steps\n.endif\n" \
    ".endif\n.endm\n"                                                                                            \
    ".macro turn steps\n.set .Ltc_steps, \\steps\n.set .Ltc_step, 0\n.rept \\steps\n"                            \
    "item 0\nweight 4, %[p], 0\nweight 5, %[q], 1\nconvert 4\ndot fa0, 0, 4\n"                                   \
    "item 1\nconvert 5\ndot fa4, 0, 5\nitem 2\ndot fa1, 1, 4\ndot fa5, 1, 5\n"                                   \
    "item 3\ndot fa2, 2, 4\ndot fa6, 2, 5\ndot fa3, 3, 4\nweight 4, %[r], 2\ndot fa7, 3, 5\nweight 5, %[s], 3\n" \
    "convert 4\ndot ft6, 0, 4\npass 0, %[p]\ndot ft7, 1, 4\ndot ft8, 2, 4\npass 1, %[q]\ndot ft9, 3, 4\n"        \
    "convert 5\ndot ft10, 0, 5\npass 2, %[r]\ndot ft11, 1, 5\npass 3, %[s]\ndot fs0, 2, 5\ndot fs1, 3, 5\n"      \
    ".set .Ltc_step, .Ltc_step + 1\n.endr\n.endm\n"                                                              \
    ".macro each_sum action\n.set .Ltc_sum, 0\n"                                                                 \
    ".irp sum, fa0, fa1, fa2, fa3, fa4, fa5, fa6, fa7, ft6, ft7, ft8, ft9, ft10, ft11, fs0, fs1\n"               \
    ".if (.Ltc_sum & 3) < %[lanes]\n\\action \\sum\n.endif\n.set .Ltc_sum, .Ltc_sum + 1\n.endr\n.endm\n"         \
    ".macro clear sum\nflw \\sum, %[zero]\n.endm\n"                                                               \
    ".macro store sum\nfsw \\sum, (.Ltc_sum & 12)*%[lanes]+(.Ltc_sum & 3)*4(%[totals])\n.endm\n"                 \
    text ".irp name, open, item, weight, convert, dot, pass, turn, each_sum, clear, store\n.purgem \\name\n.endr\n"

TC_INLINE void tc_floats(const int lanes, const int packed, TC_PRODUCT_PARAMETERS(float), const int kind) {
    const int converts = kind > TC_F32;
    const float zero = 0; /* Loading it spares the FPU, which a move would take. */
    const uint32_t steps = 8 / lanes;
    for (; columns > 0; columns -= 4, column += 4 * step, totals += 4 * lanes) {
        const uint8_t *p = column, *q = packed || columns < 2 ? p : p + step;
        const uint8_t *r = packed || columns < 3 ? q : q + step, *s = packed || columns < 4 ? r : r + step;
        uint8_t *const *piece = table;
        __asm__ volatile(
            TC_FLOAT_MACROS(
                "each_sum clear\n"
                "1: open 0\nopen 1\nopen 2\nopen 3\n"
                "beqz %[turns], 2f\n" TC_HARDWARE_LOOP(0, "%[turns]", (%[steps]*%[length]+%[moves]), "turn %[steps]\n")
                "2: beqz %[left], 3f\n" TC_HARDWARE_LOOP(0, "%[left]", (%[length]+%[moves]), "turn 1\n")
                "3: bne %[piece], %[end], 1b\n"
                "each_sum store\n")
            : [p] "+&r"(p), [q] "+&r"(q), [r] "+&r"(r), [s] "+&r"(s), [piece] "+&r"(piece)
            : [end] "r"(table + segments * lanes), [turns] "r"(words / steps), [left] "r"(words % steps),
              [totals] "r"(totals), [lanes] "i"(lanes), [packed] "i"(packed), [steps] "i"(steps), TC_KIND(kind),
              [zero] "m"(zero), [length] "i"(4 + 5 * lanes + 4 * converts), [moves] "i"(lanes + (converts ? 0 : packed ? 1 : 4))
            : TC_LOOP_CLOBBERS, "t0", "t1", "t2", "t3", "t4", "t5", "ft0", "ft1", "ft2", "ft3", "ft4", "ft5", "ft6",
              "ft7", "ft8", "ft9", "ft10", "ft11", "fa0", "fa1", "fa2", "fa3", "fa4", "fa5", "fa6", "fa7", "fs0", "fs1");
    }
}
