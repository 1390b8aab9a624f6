/* The registers of N-EUREKA and NE16. A job poisons its outputs at once, and runs only when it is waited for.
 * Whatever is broken on the hardware or its simulator, or lies out of range, ends the program. */
#include <string.h>

#include "tc_chip.h"
#include "tc_emulator.h"

#define BLOCK TC_ON_CHIP(6, 3)
#define IS_NE16 TC_ON_CHIP(0, 1)
#define CONTROL_VALUE TC_ON_CHIP(0x108, 0x908)
#define SLOTS 2
#define POISON 0xA5

enum { CONTROL = 0x18, COMMIT = 0x1000, CLAIM = 0x1004, STATUS = 0x100C, CLEAR = 0x1014, JOB = 0x1020, END = 0x1080 };
enum { DENSE, DEPTHWISE, POINTWISE };

/* In the order of their addresses. */
typedef struct {
    uint32_t weights, input, output, scales, shifts, biases;
    uint32_t input_steps[3], output_steps[3], weight_steps[3];
    uint32_t last_groups, last_outputs, last_inputs, groups, blocks, padding, weight_offset, filter_mask, configuration;
} registers_t;

typedef struct {
    const registers_t *at;
    int mode, bits, window, is_linear, keeps_corners, output_bytes;
    int output_group, input_group, outputs, inputs, rows, columns;
} job_t;

static registers_t slots[SLOTS];
static unsigned committed, finished;
static int is_on, is_claimed, was_polled, jobs_since_clear, last_was_partial;

static int field(uint32_t word, int lowest, int width) { return word >> lowest & ((1u << width) - 1); }

static int setting(const job_t *job, int lowest, int width) { return field(job->at->configuration, lowest, width); }

static void require(int holds, const char *fault) {
    if (!holds)
        tc_fail("the accelerator: %s", fault);
}

/* From a count of pieces and the size of the last, which are in the same half of two registers. */
static int length(uint32_t counts, uint32_t lasts, int half, int piece) {
    int count = field(counts, half, 16), last = field(lasts, half, 16);
    require(count > 0 && last > 0 && last <= piece, "a count or a last size is out of range");
    return (count - 1) * piece + last;
}

static job_t decoded(const registers_t *at) {
    job_t job = {.at = at, .rows = 1, .columns = 1};
    job.mode = setting(&job, 5, 2);
    job.bits = setting(&job, 0, 3) + 1;
    job.window = job.mode == POINTWISE ? 1 : 3;
    job.is_linear = setting(&job, 7, 1);
    job.keeps_corners = setting(&job, 8, 1);
    job.output_bytes = 1 << setting(&job, 21, 2);
    job.input_group = IS_NE16 ? 16 : job.mode == POINTWISE ? 32 : 28;
    job.output_group = job.mode == DEPTHWISE ? job.input_group : 32;
    job.outputs = length(at->groups, at->last_groups, 16, job.output_group);
    job.inputs = length(at->groups, at->last_groups, 0, job.input_group) * (job.is_linear ? 16 : 1);
    if (!job.is_linear) {
        job.rows = length(at->blocks, at->last_outputs, 16, BLOCK);
        job.columns = length(at->blocks, at->last_outputs, 0, BLOCK);
    }
    return job;
}

static void check_configuration(const job_t *job) {
    const registers_t *at = job->at;
    uint32_t absent = 0xF8000000u | 1 << 3 | 1 << 11 | 1 << 14 | TC_ON_CHIP(1 << 7 | 1 << 8, 1 << 9 | 1 << 10 | 1 << 26);
    require(!(at->configuration & absent) && !at->filter_mask, "a feature is broken, absent or not modelled");
    require(setting(job, 4, 1) && setting(job, 15, 1) && setting(job, 25, 1), "only jobs with biases are modelled");
    require(job->mode <= POINTWISE && job->bits >= 2 && setting(job, 12, 2) <= 2, "a mode or a width is out of range");
    require(job->output_bytes == 1 || job->output_bytes == 4, "outputs have 8 or 32 bits");
    require(setting(job, 10, 1) <= setting(job, 9, 1), "prefetching needs the weight memory");
    require((int32_t)at->weight_offset <= 0 && (int32_t)at->weight_offset >= -255, "the weight offset is out of range");
    require(job->mode != DEPTHWISE || job->inputs == job->outputs, "a depthwise job keeps its channels");
    require(!at->input_steps[2] && at->output_steps[0] == 32, "a fixed step is wrong");
}

static void check_shape(const job_t *job) {
    const registers_t *at = job->at;
    if (job->is_linear) {
        require(job->mode == POINTWISE && at->blocks == 0x10001 && !at->last_outputs && !at->last_inputs &&
                    !at->padding && at->input_steps[0] == 16 && !at->input_steps[1], "a linear job has one bare pixel");
        return;
    }
    require(at->last_inputs == at->last_outputs + (job->window - 1) * 0x10001, "the last block's input size is wrong");
    require(job->window == 3 || !(at->padding >> 16), "a 1x1 job has padding");
    require(field(at->padding, 28, 4) <= 2 && field(at->padding, 16, 4) <= 2, "padding is at most 2");
    for (int half = 0; half <= 16; half += 16) {
        int last = field(at->last_outputs, half, 16), inward = field(at->padding, half ? 20 : 24, 4);
        require(!inward || (inward > BLOCK - last && inward - (BLOCK - last) <= (last > 1 ? 2 : 1)),
                "the padding at the bottom or the right is outside the last block");
    }
    require(!job->keeps_corners || (job->window == 3 && at->blocks == 0x10001 && job->rows % 2 && job->columns % 2),
            "a job of stride 2 is one block of 1 or 3 by 1 or 3");
}

/* NE16's RTL can get the first results wrong around a job that has several sub-tiles and a partial one. */
static void check_clearing(const job_t *job) {
    int is_one = job->at->groups == 0x10001 && job->at->blocks == 0x10001;
    int is_full = job->outputs % job->output_group == 0 && job->inputs % (job->is_linear ? 256 : job->input_group) == 0;
    int is_partial = !is_one && !(is_full && job->rows % BLOCK == 0 && job->columns % BLOCK == 0);
    require(!IS_NE16 || !jobs_since_clear || !(is_partial || last_was_partial), "it needs a soft clear before this job");
    jobs_since_clear++;
    last_was_partial = is_partial;
}

static uint32_t little_endian(const uint8_t *bytes, int count) {
    uint32_t value = 0;
    while (count--)
        value = value << 8 | bytes[count];
    return value;
}

static uint32_t parameter(uint32_t address, int channel, int bytes) {
    return little_endian(tc_at_l1_address(address + channel * bytes, bytes), bytes);
}

/* Where one bit of a weight lies, in bits from the first. */
static uint32_t weight_bit(const job_t *job, int output, int tap, int input, int plane) {
    const uint32_t *steps = job->at->weight_steps;
    uint32_t group = input / job->input_group, channel = input % job->input_group, word = group * job->bits + plane;
    if (job->is_linear)
        return 8 * (output / 32 * steps[2] + output % 32 * steps[1] + plane * steps[0]) + input;
    if (job->mode != POINTWISE)
        return 8 * (output * steps[1] + word * steps[0]) + tap * job->input_group + channel;
    uint32_t in_word = IS_NE16 ? 16 * plane + channel : 32 * (channel / 4) + 4 * plane + channel % 4;
    return 8 * (output * steps[1] + group * steps[0]) + in_word;
}

static int weight(const job_t *job, int output, int tap, int input) {
    int code = 0;
    for (int plane = 0; plane < job->bits; plane++) {
        uint32_t bit = weight_bit(job, output, tap, input, plane), address = job->at->weights + bit / 8;
        code |= (*(setting(job, 9, 1) ? tc_at_weight_address(address) : tc_at_l1_address(address, 1)) >> bit % 8 & 1) << plane;
    }
    return code + (int32_t)job->at->weight_offset;
}

/* The positions of one axis that are no padding. `half` is that of its size in a register. */
static int is_inside(const job_t *job, int position, int half) {
    int before = field(job->at->padding, half ? 28 : 16, 4), inward = field(job->at->padding, half ? 20 : 24, 4);
    return position >= before && (!inward || position < field(job->at->blocks, half, 16) * BLOCK + 2 - inward);
}

static uint8_t *output_at(const job_t *job, int row, int column, int channel) {
    const registers_t *at = job->at;
    uint32_t pixel = at->output + row * at->output_steps[2] + column * at->output_steps[1];
    return tc_at_l1_address(pixel + channel * job->output_bytes, job->output_bytes);
}

static void write_output(const job_t *job, int row, int column, int channel, uint32_t sum) {
    const registers_t *at = job->at;
    int shift = setting(job, 24, 1) ? (int)parameter(at->shifts, channel, 1) : setting(job, 16, 5);
    require(shift < 32, "a shift is out of range");
    sum = sum * parameter(at->scales, channel, 1 << setting(job, 12, 2)) + parameter(at->biases, channel, 4);
    int32_t value = (int32_t)sum >> shift, is_signed = setting(job, 23, 1), is_wide = job->output_bytes == 4;
    int32_t low = !is_signed ? 0 : is_wide ? INT32_MIN : -128, high = is_wide ? INT32_MAX : is_signed ? 127 : 255;
    value = value < low ? low : value > high ? high : value;
    memcpy(output_at(job, row, column, channel), &value, job->output_bytes);
}

/* Adds one weight's products to the sums of `count` pixels, from the one numbered `first`. */
static void add_products(const job_t *job, int tap, int input, int factor, int first, int count, uint32_t *sums) {
    const registers_t *at = job->at;
    int row = first / job->columns, column = first % job->columns, is_signed = setting(job, 26, 1);
    for (int done = 0; done < count; done++) {
        int y = row + tap / 3, x = column + tap % 3;
        uint32_t address = at->input + y * at->input_steps[1] + x * at->input_steps[0] + input;
        int is_data = !(at->padding >> 16) || (is_inside(job, y, 16) && is_inside(job, x, 0));
        uint8_t byte = is_data ? *tc_at_l1_address(address, 1) : (uint8_t)at->padding;
        sums[done] += factor * (is_signed ? (int8_t)byte : byte);
        if (++column == job->columns)
            row++, column = 0;
    }
}

/* The hardware also reads the bytes that padding replaces or a zero weighs. They may lie anywhere. */
static void run(const job_t *job) {
    static uint32_t sums[4096];
    const int pixels = job->rows * job->columns, most = sizeof sums / sizeof *sums;
    for (int channel = 0; channel < job->outputs; channel++) {
        int first_input = job->mode == DEPTHWISE ? channel : 0, end = job->mode == DEPTHWISE ? channel + 1 : job->inputs;
        for (int first = 0; first < pixels; first += most) {
            int count = pixels - first < most ? pixels - first : most;
            memset(sums, 0, count * sizeof *sums);
            for (int tap = 0; tap < job->window * job->window; tap++) {
                for (int input = first_input; input < end; input++) {
                    int factor = weight(job, channel, tap, input);
                    if (factor)
                        add_products(job, tap, input, factor, first, count, sums);
                }
            }
            for (int pixel = first; pixel < first + count; pixel++) {
                int row = pixel / job->columns, column = pixel % job->columns;
                if (!job->keeps_corners || (row != 1 && column != 1))
                    write_output(job, row, column, channel, sums[pixel - first]);
            }
        }
    }
}

static void poison_outputs(const job_t *job) {
    for (int row = 0; row < job->rows; row += 1 + job->keeps_corners)
        for (int column = 0; column < job->columns; column += 1 + job->keeps_corners)
            for (int channel = 0; channel < job->outputs; channel++)
                memset(output_at(job, row, column, channel), POISON, job->output_bytes);
}

static void finish_oldest(void) {
    tc_let_other_cores_run();
    job_t job = decoded(&slots[finished++ % SLOTS]);
    run(&job);
}

static void commit(void) {
    require(is_claimed, "a job is committed, but no slot was claimed");
    job_t job = decoded(&slots[committed++ % SLOTS]);
    check_configuration(&job);
    check_shape(&job);
    check_clearing(&job);
    poison_outputs(&job);
    is_claimed = 0;
}

/* A job ends only once the driver has seen it running, and asks again. */
static uint32_t status(void) {
    if (was_polled && finished != committed)
        finish_oldest();
    was_polled = 1;
    return committed - finished == SLOTS ? 0x101 : committed == finished ? 0 : 1u << 8 * (finished % SLOTS);
}

uint32_t tc_cluster_register(uint32_t offset) {
    tc_require_core(0, __func__);
    require(is_on, "its clock and priority are not set");
    if (offset == STATUS)
        return status();
    require(offset == CLAIM && !is_claimed, "a register is read that has no use, or a slot is claimed twice");
    if (committed - finished < SLOTS) {
        is_claimed = 1;
        return committed % 256;
    }
    finish_oldest();
    return (uint32_t)-1;
}

void tc_set_cluster_register(uint32_t offset, uint32_t value) {
    tc_require_core(0, __func__);
    was_polled = 0;
    if (offset == CONTROL) {
        is_on = value == CONTROL_VALUE;
        jobs_since_clear = last_was_partial = 1;
    } else if (offset == CLEAR) {
        require(committed == finished, "a soft clear would end a running job");
        memset(slots, 0, sizeof slots);
        is_claimed = jobs_since_clear = last_was_partial = 0;
    } else if (offset == COMMIT && !value) {
        commit();
    } else {
        require(is_claimed && offset >= JOB && offset < END, "a register is written outside a claimed slot");
        memcpy((uint8_t *)&slots[committed % SLOTS] + (offset - JOB), &value, sizeof value);
    }
}

void tc_require_no_jobs(void) { require(committed == finished, "the cluster finished with a job that was never waited for"); }
