#include "backend/cuda/norm/normalize.cuh"

void launch_c4_norm(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    (op->normalize.kind == LS_LAYER_NORM ? normalize<LS_LAYER_NORM, true> : normalize<LS_RMS_NORM, true>)(pass, op,
                                                                                                          rows);
}
