/* Runs the samples of samples.bin in a row, twice, with a reset in between, and writes each output to results.bin.
 * FED is the number of inputs that a sample holds. The others are carried. */
#include <stdio.h>

#include "network_api.h"
#include "tc_runtime.h"

static uint8_t byte TC_L2_DATA;

int main(void) {
    FILE *samples = fopen("samples.bin", "rb"), *results = fopen("results.bin", "wb");
    if (network_init() != TC_OK) return 1;
    for (int pass = 0; pass < 2; pass++) {
        rewind(samples);
        for (int step = 0; step < STEPS; step++) {
            for (const tc_tensor_t *input = network_inputs; input < network_inputs + FED; input++)
                for (uint32_t at = 0; at < input->bytes && fread(&byte, 1, 1, samples); at++)
                    network_write(input, at, &byte, 1);
            if (network_run() != TC_OK) return 1;
            for (const tc_tensor_t *output = network_outputs; output < network_outputs + NETWORK_OUTPUTS; output++)
                for (uint32_t at = 0; at < output->bytes; at++) {
                    network_read(output, at, &byte, 1);
                    fputc(byte, results);
                }
        }
        network_reset();
    }
    network_close();
    return fclose(samples) || fclose(results);
}
