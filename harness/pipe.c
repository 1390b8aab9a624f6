/* Stands in for an emitted folder's self-test: inputs come from stdin, and outputs go to stdout, as raw bytes. */
#include <stdio.h>
#include <stdlib.h>

#include "network_api.h"

int main(void) {
    if (network_init() != TC_OK) return 1;
    for (const tc_tensor_t *input = network_inputs; input != network_inputs + NETWORK_INPUTS; input++) {
        void *data = malloc(input->bytes + 1);
        if (fread(data, 1, input->bytes, stdin) != input->bytes) return 1;
        network_write(input, 0, data, input->bytes);
        free(data);
    }
    if (network_run() != TC_OK) return 1;
    for (const tc_tensor_t *output = network_outputs; output != network_outputs + NETWORK_OUTPUTS; output++) {
        void *data = malloc(output->bytes + 1);
        network_read(output, 0, data, output->bytes);
        fwrite(data, 1, output->bytes, stdout);
        free(data);
    }
    network_close();
    return 0;
}
