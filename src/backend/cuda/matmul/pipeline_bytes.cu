// The pipeline for the formats that take the int8 tensor cores.
#include "backend/cuda/matmul/pipeline.cuh"

COMPILE_PIPELINE(LS_LAYOUT_TERNARY)
COMPILE_PIPELINE(LS_LAYOUT_K6)
