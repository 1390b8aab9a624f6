/* The driver of N-EUREKA and of NE16, which take the same registers. Core 0 alone calls it. */
#ifndef TC_JOBS_H
#define TC_JOBS_H

#include "tc_runtime.h"
#include "tc_scalar.h"

#ifdef TC_TARGET_SIRACUSA
#define TC_BLOCK 6
#define TC_JOBS_CONTROL 0x108 /* It comes first in L1, and the cores stall for at most 8 cycles. */
#else
#define TC_BLOCK 3
#define TC_JOBS_CONTROL 0x908 /* The same, and its clock is on. */
#endif

#ifdef TC_EMULATED_H
#define TC_JOB_GET(offset) tc_cluster_register(0x1000 + (offset))
#define TC_CLUSTER_SET(offset, value) tc_set_cluster_register(offset, value)
#else
#define TC_CLUSTER_REGISTER(offset) (*(volatile uint32_t *)(0x10200000 + (offset)))
#define TC_JOB_GET(offset) TC_CLUSTER_REGISTER(0x1000 + (offset))
#define TC_CLUSTER_SET(offset, value) (TC_CLUSTER_REGISTER(offset) = (value))
#define tc_chip_address(pointer) ((uint32_t)(pointer))
#endif
#define TC_JOB_SET(offset, value) TC_CLUSTER_SET(0x1000 + (offset), value)
#define TC_JOB_FENCE() __asm__ volatile("" ::: "memory")

enum { TC_JOB_COMMIT = 0x00, TC_JOB_CLAIM = 0x04, TC_JOB_STATUS = 0x0C, TC_JOB_CLEAR = 0x14 };
#define TC_BOTH_SLOTS 0x101
#define TC_FROM_WEIGHT_MEMORY (1 << 9)
#define TC_WEIGHT_MEMORY_ORIGIN 0x10400000
#define TC_PAD_TOP 0xF0000000u
#define TC_PAD_RIGHT 0x0F000000u
#define TC_PAD_BOTTOM 0x00F00000u
#define TC_PAD_LEFT 0x000F0000u

/* Places are offsets from `l1`; that of the input is its padded corner. Steps are bytes. */
typedef struct {
    const uint8_t *l1, *weights;
    int32_t input, input_pixel_step, input_row_step, output, output_pixel_step, output_row_step;
    int32_t rows, columns;
    int32_t padding; /* Plain counts in the four TC_PAD fields, and the byte to pad with. */
    int32_t biases, scales, shifts;
    int32_t groups, last_groups; /* Of channels: the outputs' in the high half, the inputs' in the low one. */
    int32_t weight_step0, weight_step1, weight_step2, weight_offset, configuration;
} tc_job_t;

TC_INLINE void tc_jobs_wait(void) {
    while (TC_JOB_GET(TC_JOB_STATUS)) {
    }
    TC_JOB_FENCE();
}

/* Until at most the latest job is left. */
TC_INLINE void tc_jobs_wait_earlier(void) {
    while ((TC_JOB_GET(TC_JOB_STATUS) & TC_BOTH_SLOTS) == TC_BOTH_SLOTS) {
    }
    TC_JOB_FENCE();
}

TC_INLINE void tc_jobs_clear(void) {
    tc_jobs_wait();
    TC_JOB_SET(TC_JOB_CLEAR, 0);
    for (int cycles = 0; cycles < 20; cycles += 4) TC_JOB_FENCE();
}

TC_INLINE void tc_jobs_open(void) {
    TC_CLUSTER_SET(0x18, TC_JOBS_CONTROL);
    tc_jobs_clear();
}

/* NE16 can get a job's first results wrong, unless it is cleared before each layer and around each job that has
 * several sub-tiles and a partial one. N-EUREKA just queues. */
TC_INLINE void tc_jobs_separate(void) {
#ifdef TC_TARGET_GAP9
    tc_jobs_clear();
#endif
}

TC_INLINE void tc_job_claim(const tc_job_t *job) {
    uint32_t l1 = tc_chip_address(job->l1), weights = tc_chip_address(job->weights);
    TC_JOB_FENCE();
    while ((int32_t)TC_JOB_GET(TC_JOB_CLAIM) < 0) {
    }
    TC_JOB_SET(0x20, job->configuration & TC_FROM_WEIGHT_MEMORY ? weights - TC_WEIGHT_MEMORY_ORIGIN : weights);
    TC_JOB_SET(0x24, l1 + job->input);
    TC_JOB_SET(0x28, l1 + job->output);
    TC_JOB_SET(0x2C, l1 + job->scales);
    TC_JOB_SET(0x30, l1 + job->shifts);
    TC_JOB_SET(0x34, l1 + job->biases);
    TC_JOB_SET(0x38, job->input_pixel_step);
    TC_JOB_SET(0x3C, job->input_row_step);
    TC_JOB_SET(0x40, 0);
    TC_JOB_SET(0x44, 32);
    TC_JOB_SET(0x48, job->output_pixel_step);
    TC_JOB_SET(0x4C, job->output_row_step);
    TC_JOB_SET(0x50, job->weight_step0);
    TC_JOB_SET(0x54, job->weight_step1);
    TC_JOB_SET(0x58, job->weight_step2);
    TC_JOB_SET(0x5C, job->last_groups);
    TC_JOB_SET(0x68, job->groups);
    TC_JOB_SET(0x74, job->weight_offset);
    TC_JOB_SET(0x78, 0);
    TC_JOB_SET(0x7C, job->configuration);
}

TC_INLINE void tc_job_commit(uint32_t blocks, uint32_t last_outputs, uint32_t last_inputs, uint32_t padding) {
    TC_JOB_SET(0x60, last_outputs);
    TC_JOB_SET(0x64, last_inputs);
    TC_JOB_SET(0x6C, blocks);
    TC_JOB_SET(0x70, padding);
    TC_JOB_SET(TC_JOB_COMMIT, 0);
}

/* Padding at the bottom and the right counts inward from the edge of a whole block's inputs. */
TC_INLINE void tc_job_queue(const tc_job_t *job) {
    uint32_t down = (uint32_t)(job->rows - 1) / TC_BLOCK, across = (uint32_t)(job->columns - 1) / TC_BLOCK;
    uint32_t rows = job->rows - down * TC_BLOCK, columns = job->columns - across * TC_BLOCK;
    uint32_t last = rows << 16 | columns, padding = job->padding, has_window = !(job->configuration & 2 << 5);
    if (padding & TC_PAD_RIGHT) padding += (TC_BLOCK - columns) << 24;
    if (padding & TC_PAD_BOTTOM) padding += (TC_BLOCK - rows) << 20;
    tc_job_claim(job);
    tc_job_commit((down + 1) << 16 | (across + 1), last, has_window ? last + 0x20002 : last, padding);
}

TC_INLINE void tc_start_image(const tc_job_t *job) {
    tc_jobs_separate();
    tc_job_queue(job);
}

/* A 1x1 job on `columns` pixels in a row, cut into rows of a block's width. If that leaves some over, a second job
 * takes the last rows up to the very end, and repeats a few pixels. */
TC_INLINE void tc_start_strip(tc_job_t *job) {
    uint32_t pixels = job->columns, width = pixels < TC_BLOCK ? pixels : TC_BLOCK, rows = (pixels - 1) / TC_BLOCK + 1;
    uint32_t repeated = rows * width - pixels, tail = !repeated ? 0 : rows <= TC_BLOCK ? 1 : (rows - 1) % TC_BLOCK + 1;
    job->rows = rows - tail;
    job->columns = width;
    job->input_row_step = job->input_pixel_step * width;
    job->output_row_step = job->output_pixel_step * width;
    while (job->rows) {
        tc_start_image(job);
        job->input += job->rows * job->input_row_step - repeated * job->input_pixel_step;
        job->output += job->rows * job->output_row_step - repeated * job->output_pixel_step;
        job->rows = tail;
        tail = 0;
    }
}

/* NE16's linear mode. */
TC_INLINE void tc_start_vector(tc_job_t *job) {
    job->input_pixel_step = 16;
    job->input_row_step = 0;
    tc_jobs_separate();
    tc_job_claim(job);
    tc_job_commit(0x10001, 0, 0, 0);
}

/* NE16 at stride 2 keeps the corners of one block, which it writes as if they were two steps apart. */
TC_INLINE void tc_start_corners(const tc_job_t *whole) {
    tc_job_t job = *whole;
    int32_t full_groups = whole->configuration & 1 << 5 ? 0x100010 : 0x200010;
    int has_one_group = whole->groups == 0x10001, must_separate = 1;
    job.output_pixel_step /= 2;
    job.output_row_step /= 2;
    for (int32_t row = 0; row < whole->rows; row += 2) {
        for (int32_t column = 0; column < whole->columns; column += 2) {
            uint32_t inside = (row ? TC_PAD_TOP : 0) | (row + 2 < whole->rows ? TC_PAD_BOTTOM : 0) |
                              (column ? TC_PAD_LEFT : 0) | (column + 2 < whole->columns ? TC_PAD_RIGHT : 0);
            job.padding = whole->padding & ~inside;
            job.rows = row + 1 < whole->rows ? 3 : 1;
            job.columns = column + 1 < whole->columns ? 3 : 1;
            job.input = whole->input + 2 * (row * whole->input_row_step + column * whole->input_pixel_step);
            job.output = whole->output + row * whole->output_row_step + column * whole->output_pixel_step;
            int is_partial = !has_one_group && (whole->last_groups != full_groups || job.rows + job.columns < 6);
            if (must_separate || is_partial) tc_jobs_separate();
            must_separate = is_partial;
            tc_job_queue(&job);
        }
    }
}

#endif
