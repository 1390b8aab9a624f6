/* Xpulpv2 for QEMU, which has none: a trap handler that interprets each instruction that QEMU finds illegal.
 *
 * No trap marks the end of a hardware loop, so the handler goes on interpreting until the loop is over. It knows only
 * the instructions that kernels use, and fails the run at any other. At exit it lists what ran.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#undef TC_XPULP /* Its own 16-bit floats are those in plain C. */
#include "tc_halves.h"

enum { ILLEGAL_INSTRUCTION = 2, ANY = -1, MARKS = 256 };

typedef enum {
    DOT, ADD_DOT, MAX_BYTES, SHUFFLE, MAC, MIN, MAX, CLIP, CLIP_UNSIGNED, ADD_SHIFT, LOAD_STEP, LOAD_REGISTER_STEP,
    STORE_STEP, STORE_REGISTER_STEP, LOOP, LOAD, STORE, ADD_IMMEDIATE, FLOAT_MAC, TO_FLOAT, MARK,
    ADD_LANES, FLOAT_LOAD, F16_MAC, BF16_MAC, FROM_F16, TO_F16, TO_BF16,
} action_t;

typedef struct {
    const char *name;
    int opcode, funct3, funct7;
    action_t action;
    int bytes, first_signed, second_signed;
} form_t;

static const form_t forms[] = {
    {"pv.sdotsp.b", 0x57, 1, 0x5C, ADD_DOT, 1, 1, 1},
    {"pv.sdotusp.b", 0x57, 1, 0x54, ADD_DOT, 1, 0, 1},
    {"pv.sdotup.b", 0x57, 1, 0x50, ADD_DOT, 1, 0, 0},
    {"pv.dotsp.b", 0x57, 1, 0x4C, DOT, 1, 1, 1},
    {"pv.dotusp.b", 0x57, 1, 0x44, DOT, 1, 0, 1},
    {"pv.dotup.b", 0x57, 1, 0x40, DOT, 1, 0, 0},
    {"pv.sdotsp.h", 0x57, 0, 0x5C, ADD_DOT, 2, 1, 1},
    {"pv.sdotusp.h", 0x57, 0, 0x54, ADD_DOT, 2, 0, 1},
    {"pv.add.b", 0x57, 1, 0x00, ADD_LANES, 1, 0, 0},
    {"pv.add.h", 0x57, 0, 0x00, ADD_LANES, 2, 0, 0},
    {"vfmac.h", 0x33, 2, 0x48, F16_MAC, 2, 1, 1},
    {"vfmac.ah", 0x33, 1, 0x48, BF16_MAC, 2, 1, 1},
    {"fcvt.s.h", 0x53, 0, 0x20, FROM_F16, 2, 1, 0},
    {"fcvt.h.s", 0x53, 0, 0x22, TO_F16, 2, 1, 0},
    {"fcvt.ah.s", 0x53, 5, 0x22, TO_BF16, 2, 1, 0},
    {"pv.max.b", 0x57, 1, 0x18, MAX_BYTES, 1, 1, 1},
    {"pv.maxu.b", 0x57, 1, 0x1C, MAX_BYTES, 1, 0, 0},
    {"pv.shuffle2.b", 0x57, 1, 0x64, SHUFFLE, 1, 0, 0},
    {"p.lb", 0x0B, 0, ANY, LOAD_STEP, 1, 1, 0},
    {"p.lh", 0x0B, 1, ANY, LOAD_STEP, 2, 1, 0},
    {"p.lw", 0x0B, 2, ANY, LOAD_STEP, 4, 1, 0},
    {"p.lbu", 0x0B, 4, ANY, LOAD_STEP, 1, 0, 0},
    {"p.lhu", 0x0B, 5, ANY, LOAD_STEP, 2, 0, 0},
    {"p.lb by register", 0x0B, 7, 0x00, LOAD_REGISTER_STEP, 1, 1, 0},
    {"p.lh by register", 0x0B, 7, 0x08, LOAD_REGISTER_STEP, 2, 1, 0},
    {"p.lw by register", 0x0B, 7, 0x10, LOAD_REGISTER_STEP, 4, 1, 0},
    {"p.lbu by register", 0x0B, 7, 0x20, LOAD_REGISTER_STEP, 1, 0, 0},
    {"p.lhu by register", 0x0B, 7, 0x28, LOAD_REGISTER_STEP, 2, 0, 0},
    {"p.sb", 0x2B, 0, ANY, STORE_STEP, 1, 0, 0},
    {"p.sh", 0x2B, 1, ANY, STORE_STEP, 2, 0, 0},
    {"p.sw", 0x2B, 2, ANY, STORE_STEP, 4, 0, 0},
    {"p.sb by register", 0x2B, 4, 0x00, STORE_REGISTER_STEP, 1, 0, 0},
    {"p.sh by register", 0x2B, 5, 0x00, STORE_REGISTER_STEP, 2, 0, 0},
    {"p.sw by register", 0x2B, 6, 0x00, STORE_REGISTER_STEP, 4, 0, 0},
    {"p.mac", 0x33, 0, 0x21, MAC, 4, 1, 1},
    {"p.min", 0x33, 4, 0x02, MIN, 4, 1, 1},
    {"p.max", 0x33, 6, 0x02, MAX, 4, 1, 1},
    {"p.clip", 0x33, 1, 0x0A, CLIP, 4, 1, 0},
    {"p.clipu", 0x33, 2, 0x0A, CLIP_UNSIGNED, 4, 1, 0},
    {"p.addNr", 0x5B, 2, 0x20, ADD_SHIFT, 4, 1, 0},
    {"lp.setup", 0x7B, 4, ANY, LOOP, 4, 0, 0},
    /* Plain instructions that stand in hardware loops. */
    {"lw", 0x03, 2, ANY, LOAD, 4, 1, 0},
    {"sw", 0x23, 2, ANY, STORE, 4, 0, 0},
    {"addi", 0x13, 0, ANY, ADD_IMMEDIATE, 4, 1, 0},
    {"fmadd.s", 0x43, 7, ANY, FLOAT_MAC, 4, 1, 1},
    {"fcvt.s.w", 0x53, 7, 0x68, TO_FLOAT, 4, 1, 0},
#ifdef __riscv_flen
    {"flw", 0x07, 2, ANY, FLOAT_LOAD, 4, 1, 0},
#endif
    /* Nothing on the chip: the word 0x6B + (n << 12) notes that place n was reached. */
    {"mark", 0x6B, ANY, ANY, MARK, 0, 0, 0},
};
enum { FORMS = sizeof forms / sizeof *forms };

static struct {
    uint32_t first, last, left;
} loops[2]; /* The inner one, then the outer one. */
static uint8_t ran[FORMS], reached[MARKS];

int32_t xpulp_registers[64]; /* The float registers are the second half, if there are any. */
#ifdef __riscv_flen
#define FLOAT_REGISTERS (xpulp_registers + 32)
#define EACH_FLOAT(move) "  .irp n, 0, " OTHER_REGISTERS ", 31\n  " move " f\\n, 128 + 4 * \\n(x31)\n  .endr\n"
#else
#define FLOAT_REGISTERS xpulp_registers
#define EACH_FLOAT(move)
#endif
uint32_t xpulp_stack[4096] __attribute__((aligned(16)));

static void require(int holds, const char *fault, uint32_t pc) {
    if (!holds) {
        printf("xpulp: %s at %#lx\n", fault, (unsigned long)pc);
        _Exit(1);
    }
}

static int32_t extended(uint32_t value, int bytes, int is_signed) {
    int unused = 32 - 8 * bytes;
    return is_signed ? (int32_t)(value << unused) >> unused : (int32_t)(value << unused >> unused);
}

static int32_t byte_of(int32_t word, int place, int is_signed) { return extended(word >> 8 * place, 1, is_signed); }

static int32_t load(uint32_t address, int bytes, int is_signed) {
    uint32_t value = 0;
    for (int place = 0; place < bytes; place++)
        value |= (uint32_t)((const volatile uint8_t *)address)[place] << 8 * place;
    return extended(value, bytes, is_signed);
}

static void store(uint32_t address, int bytes, int32_t value) {
    for (int place = 0; place < bytes; place++)
        ((volatile uint8_t *)address)[place] = value >> 8 * place;
}

static int32_t clamped(int32_t value, int32_t low, int32_t high) {
    return value < low ? low : value > high ? high : value;
}

static int32_t dot(const form_t *form, int32_t a, int32_t b) {
    uint32_t sum = 0;
    for (int shift = 0; shift < 32; shift += 8 * form->bytes)
        sum += extended(a >> shift, form->bytes, form->first_signed) * extended(b >> shift, form->bytes, form->second_signed);
    return sum;
}

static int32_t added_lanes(const form_t *form, int32_t a, int32_t b) {
    uint32_t word = 0;
    for (int shift = 0; shift < 32; shift += 8 * form->bytes)
        word |= (uint32_t)extended((a >> shift) + (b >> shift), form->bytes, 0) << shift;
    return word;
}

static int32_t greater_bytes(const form_t *form, int32_t a, int32_t b) {
    uint32_t word = 0;
    for (int place = 0; place < 4; place++) {
        int32_t one = byte_of(a, place, form->first_signed), other = byte_of(b, place, form->second_signed);
        word |= (uint32_t)(uint8_t)(one > other ? one : other) << 8 * place;
    }
    return word;
}

static int32_t shuffled(int32_t old, int32_t a, int32_t picks) {
    uint32_t word = 0;
    for (int place = 0; place < 4; place++) {
        int pick = byte_of(picks, place, 0) % 8;
        word |= (uint32_t)(pick < 4 ? byte_of(old, pick, 0) : byte_of(a, pick - 4, 0)) << 8 * place;
    }
    return word;
}

/* Anything that has not been seen to work on the simulator is a fault. */
static void start_loop(int level, int32_t count, uint32_t half_distance, uint32_t pc) {
    uint32_t last = pc + 2 * half_distance;
    require(level < 2 && !loops[0].left && !loops[level].left, "hardware loops nest wrongly", pc);
    require(pc % 4 == 0, "a hardware loop is not aligned", pc);
    require(count > 0, "a hardware loop has no turns", pc);
    require(last >= pc + 8 && (last - pc) % 4 == 0, "a hardware loop has no two whole instructions", pc);
    require(!loops[1].left || last + 8 <= loops[1].last, "nested hardware loops end too close together", pc);
    loops[level].first = pc + 4;
    loops[level].last = last;
    loops[level].left = count;
}

static const form_t *form_of(uint32_t code, uint32_t pc) {
    int opcode = code & 0x7F, funct3 = code >> 12 & 7, funct7 = code >> 25, number = 0;
    for (; number < FORMS; number++) {
        const form_t *form = &forms[number];
        if (form->opcode == opcode && (form->funct3 == ANY || form->funct3 == funct3) &&
            (form->funct7 == ANY || form->funct7 == funct7))
            break;
    }
    require(number < FORMS, "unknown instruction", pc);
    ran[number] = 1;
    return &forms[number];
}

static void execute(uint32_t pc) {
    const uint32_t code = load(pc, 4, 0);
    const form_t *form = form_of(code, pc);
    const int rd = code >> 7 & 31, rs1 = code >> 15 & 31, rs2 = code >> 20 & 31;
    const int32_t immediate = (int32_t)code >> 20, store_immediate = (immediate & ~31) | rd;
    int32_t *x = xpulp_registers, *f = FLOAT_REGISTERS;
    const float sums = tc_float32(f[rd]), u = tc_float32(f[rs1]), v = tc_float32(f[rs2]);
    const int32_t old = x[rd], a = x[rs1], b = x[rs2];
    const int32_t clip = rs2 ? (1u << (rs2 - 1)) - 1 : 0;
    switch (form->action) {
    case DOT: x[rd] = dot(form, a, b); break;
    case ADD_DOT: x[rd] = old + dot(form, a, b); break;
    case MAX_BYTES: x[rd] = greater_bytes(form, a, b); break;
    case SHUFFLE: x[rd] = shuffled(old, a, b); break;
    case MAC: x[rd] = old + a * b; break;
    case MIN: x[rd] = a < b ? a : b; break;
    case MAX: x[rd] = a > b ? a : b; break;
    case CLIP: x[rd] = clamped(a, -clip - 1, clip); break;
    case CLIP_UNSIGNED: x[rd] = clamped(a, 0, clip); break;
    case ADD_SHIFT: x[rd] = (old + a) >> (b & 31); break;
    case LOAD_STEP:
    case LOAD_REGISTER_STEP:
        require(rd != rs1, "a load replaces the pointer that it moves", pc);
        x[rd] = load(a, form->bytes, form->first_signed);
        x[rs1] = a + (form->action == LOAD_STEP ? immediate : b);
        break;
    case STORE_STEP:
    case STORE_REGISTER_STEP: /* The step's register stands in the place of rd. */
        store(a, form->bytes, b);
        x[rs1] = a + (form->action == STORE_STEP ? store_immediate : old);
        break;
    case LOOP: start_loop(rd, a, code >> 20, pc); break;
    case LOAD: x[rd] = load(a + immediate, form->bytes, form->first_signed); break;
    case STORE: store(a + store_immediate, form->bytes, b); break;
    case ADD_IMMEDIATE: x[rd] = a + immediate; break;
    case ADD_LANES: x[rd] = added_lanes(form, a, b); break;
    case FLOAT_LOAD: f[rd] = load(a + immediate, form->bytes, form->first_signed); break;
    case FLOAT_MAC: f[rd] = tc_bits32(fmaf(u, v, tc_float32(f[code >> 27]))); break;
    case TO_FLOAT: f[rd] = tc_bits32(a); break;
    case F16_MAC: f[rd] = tc_bits32(tc_add_products_f16(sums, u, v)); break;
    case BF16_MAC: f[rd] = tc_bits32(tc_add_products_bf16(sums, u, v)); break;
    case FROM_F16: f[rd] = tc_bits32(tc_from_f16(f[rs1])); break;
    case TO_F16: f[rd] = 0xFFFF0000 | tc_to_f16(u); break;
    case TO_BF16: f[rd] = 0xFFFF0000 | tc_to_bf16(u); break;
    case MARK: reached[(code >> 12) % MARKS] = 1; break;
    }
    x[0] = 0;
}

static uint32_t following(uint32_t pc) {
    for (int level = 0; level < 2; level++)
        if (loops[level].left && pc == loops[level].last && --loops[level].left)
            return loops[level].first;
    return pc + 4;
}

/* Gives the address at which QEMU takes over again. */
uint32_t xpulp_interpret(uint32_t cause, uint32_t pc) {
    require(cause == ILLEGAL_INSTRUCTION, "a bad access, or another trap", pc);
    do {
        execute(pc);
        pc = following(pc);
    } while (loops[0].left || loops[1].left);
    return pc;
}

/* The handler has its own stack. */
#define OTHER_REGISTERS \
    "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30"
void xpulp_trap(void);
__asm__(".pushsection .text.xpulp_trap, \"ax\"\n"
        ".option push\n"
        ".option arch, +zicsr\n"
        ".balign 4\n"
        "xpulp_trap:\n"
        "  csrw mscratch, x31\n"
        "  la x31, xpulp_registers\n"
        "  .irp n, " OTHER_REGISTERS "\n"
        "  sw x\\n, 4 * \\n(x31)\n"
        "  .endr\n"
        EACH_FLOAT("fsw")
        "  csrr a0, mscratch\n"
        "  sw a0, 4 * 31(x31)\n"
        "  la sp, xpulp_stack + 4 * 4096\n"
        "  csrr a0, mcause\n"
        "  csrr a1, mepc\n"
        "  call xpulp_interpret\n"
        "  csrw mepc, a0\n"
        "  la x31, xpulp_registers\n"
        EACH_FLOAT("flw")
        "  .irp n, " OTHER_REGISTERS ", 31\n"
        "  lw x\\n, 4 * \\n(x31)\n"
        "  .endr\n"
        "  mret\n"
        ".option pop\n"
        ".popsection");

static void report(void) {
    for (int number = 0; number < FORMS; number++)
        if (!ran[number] && forms[number].action != MARK)
            printf("xpulp: never ran %s\n", forms[number].name);
    for (int place = 0; place < MARKS; place++)
        if (reached[place])
            printf("xpulp: reached %d\n", place);
}

__attribute__((constructor)) static void install(void) {
    __asm__ volatile("csrw mtvec, %0" ::"r"(xpulp_trap));
    atexit(report);
}
