/* What every emitted network's API has in common. */
#ifndef TC_TENSOR_H
#define TC_TENSOR_H

#include <stdint.h>

typedef enum { TC_OK, TC_NO_DEVICE, TC_NO_MEMORY, TC_NO_WEIGHTS, TC_INDEX_OUT_OF_RANGE } tc_status_t;

/* An input or output, row-major in ONNX's axis order. Types under 8 bits take one byte per element. */
typedef struct {
    const char *name;
    const char *type; /* NumPy's name for it. */
    uint32_t bytes;
    uint32_t rank;
    const uint32_t *shape;
    float scale; /* The real value is scale * (stored - zero_point). 0 where the model does not say. */
    int32_t zero_point;
    void *data; /* In L2; or NULL if it lives in L3, where only the read and write functions reach it. */
    uint32_t l3_offset;
} tc_tensor_t;

#endif
