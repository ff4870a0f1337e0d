/* The layout of a DLPack capsule, as far as reading a tensor needs it. Debian 12's header, 0.6, lacks the versioned
 * capsule, the only one in which NumPy exports a read-only array. */
#ifndef LOCKSTEP_PYTHON_DLPACK_H
#define LOCKSTEP_PYTHON_DLPACK_H

#include <stdint.h>

enum { DL_MAJOR = 1 };
enum { DL_INT = 0, DL_FLOAT = 2, DL_BFLOAT = 4 };

/* What a capsule named "dltensor" points to. */
typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    const int64_t *shape;
    const int64_t *strides; /* in elements; NULL if there are no gaps */
    uint64_t byte_offset;
} dl_tensor;

/* And one named "dltensor_versioned". */
typedef struct {
    uint32_t major, minor;
    void *owner;
    void (*release)(void *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

#endif
