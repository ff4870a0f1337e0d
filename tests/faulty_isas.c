/* Linked into lockstep_faulty in place of the library's list of instruction sets. Its "cpu:faulty" is the portable
 * back end with the last bit of one element wrong in each call of one kernel, which `verify` has to catch. */
#include "backend/cpu/kernels.h"

static ls_cpu_kernels faulty;

static void gate_pairs(float *y, const float *x, size_t n, ls_activation activation) {
    ls_kernels_portable.gate_pairs(y, x, n, activation);
    y[0] = ls_from_bits(ls_bits(y[0]) ^ 1);
}

__attribute__((constructor)) static void build_table(void) {
    faulty = ls_kernels_portable;
    faulty.gate_pairs = gate_pairs;
}

const ls_isa ls_isas[] = {
    {"cpu:faulty", "flips a bit", &faulty, NULL},
    {"cpu:portable", "plain C", &ls_kernels_portable, NULL},
    {NULL, NULL, NULL, NULL},
};
