/* The points that the IQ formats' indices stand for: eight or four weights at once, with a digit for each in a byte. */
#ifndef LS_QUANT_LATTICE_H
#define LS_QUANT_LATTICE_H

#include <stdint.h>

typedef struct {
    uint64_t iq1[2048], iq2_xxs[256], iq2_xs[512], iq2_s[1024];
    uint32_t iq3_xxs[256], iq3_s[512];
} ls_lattices;

const ls_lattices *ls_lattice_points(void);

#endif
