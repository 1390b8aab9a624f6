/* Keeps L3 transfers within the limits in tc_chip.h. The driver that includes this supplies the three functions below,
 * and a `last_request` in its tc_l3_t. */

/* On the cluster. Requests are numbered from 0, and finish in that order. */
static void start_request(uint32_t number, tc_l3_t *handle, int inward, const void *l2, uint32_t address,
                          uint32_t bytes, uint32_t row_bytes, uint32_t stride);
static void finish_request(uint32_t number);
/* On the controller, which waits for it. */
static void copy_now(int inward, const void *l2, uint32_t address, uint32_t bytes);

/* Whole words, so that splitting a transfer leaves its alignment as it was. */
#define PIECE_BYTES (TC_L3_MAX_BYTES & ~3u)

static uint32_t started_requests, finished_requests;

static uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }

static void finish_through(uint32_t requests) {
    while (started_requests - finished_requests > started_requests - requests)
        finish_request(finished_requests++);
}

/* As many whole rows as fit in each request, or else each row on its own, in pieces. */
static void issue(tc_l3_t *handle, int inward, const uint8_t *l2, uint32_t address, uint32_t bytes, uint32_t row_bytes,
                  uint32_t stride) {
    int by_row = row_bytes > PIECE_BYTES || stride > TC_L3_MAX_BYTES;
    for (uint32_t done = 0, count; done < bytes; done += count) {
        uint32_t row = done ? done / row_bytes : 0, column = done - row * row_bytes;
        count = by_row ? least(row_bytes - column, PIECE_BYTES) : bytes - done;
        if (count > PIECE_BYTES)
            count = PIECE_BYTES / row_bytes * row_bytes;
        if (started_requests - finished_requests == TC_L3_MAX_REQUESTS)
            finish_request(finished_requests++);
        start_request(started_requests, handle, inward, l2 + done, address + row * stride + column, count,
                      by_row ? count : row_bytes, by_row ? 0 : stride);
        handle->last_request = ++started_requests;
    }
}

static void copy_in_pieces(int inward, const uint8_t *l2, uint32_t address, uint32_t bytes) {
    for (uint32_t done = 0; done < bytes; done += PIECE_BYTES)
        copy_now(inward, l2 + done, address + done, least(bytes - done, PIECE_BYTES));
}

void tc_l3_write(uint32_t address, const void *l2, uint32_t bytes) { copy_in_pieces(0, l2, address, bytes); }

/* The last bytes go through a spare word, as the uDMA may store whole ones. */
void tc_l3_read(uint32_t address, void *l2, uint32_t bytes) {
    static uint8_t spare[4] TC_L2_DATA;
    uint32_t word_bytes = bytes & ~3u;
    copy_in_pieces(1, l2, address, word_bytes);
    copy_in_pieces(1, spare, address + word_bytes, bytes - word_bytes);
    memcpy((uint8_t *)l2 + word_bytes, spare, bytes - word_bytes);
}
