#include "backend/cuda/norm/normalize.cuh"

void launch_norm(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    (op->normalize.kind == LS_LAYER_NORM ? normalize<LS_LAYER_NORM, false> : normalize<LS_RMS_NORM, false>)(pass, op,
                                                                                                            rows);
}
