/* Takes the place of src/backend/cpu/isas.c. */
#include "backend/cpu/kernels.h"

const ls_isa ls_isas[] = {{"cpu:portable", "plain C", &ls_kernels_portable, NULL}, {NULL, NULL, NULL, NULL}};
