// LS_OP_SAMPLE. A warp for each block of logits finds its best token. That is nearly all for the most likely token, and
// it is where the sampling softmax and sample_sample.cu start.
#include "backend/cuda/norm/tile.cuh"
#include "backend/cuda/sample/job.cuh"

constexpr unsigned TILE_WARPS = 4;
constexpr size_t LEAST_BATCH = 32, BATCH_LOGITS = 1 << 22;

static size_t batch_rows(size_t rows, size_t width) {
    return LS_MIN(LS_MIN(rows, size_t(MOST_GRID_ROWS)), LS_MAX(LEAST_BATCH, BATCH_LOGITS / width));
}

size_t ls_cuda_sample_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    return batch_rows(plan ? plan->max_outputs : rows, op->src.width) * RowState::bytes(op->src.width);
}

// The logits of a warp's block, padded with -infinity. Other rows may lie beyond, but nothing is known of them.
LS_DEVICE Tile<1> load_block(Tile<1>::Values &x, const SampleJob &job, unsigned row, unsigned block) {
    const Tile<1> tile = {row, block, 1, min(BLOCK, job.width - block * BLOCK), 0};
    load_tile(x, tile, job.op.src, row + 1, Assign());
    tile.pad(x, -INFINITY);
    return tile;
}

static __global__ void best_kernel(const __grid_constant__ SampleJob job) {
    const unsigned block = blockIdx.x * TILE_WARPS + uniform(warp_id());
    await_previous_kernel();
    if (block >= job.blocks) return;
    Tile<1>::Values x;
    load_block(x, job, job.sample().output, block);
    LS_UNROLL
    for (float &logit : x[0]) logit = fmaxf(logit, -INFINITY); // NaN counts as that
    const float top = row_max(x[0]);
    unsigned place = BLOCK;
    LS_UNROLL
    for (int i = Tile<1>::LENGTH - 1; i >= 0; i--)
        if (x[0][i] == top) place = column(i);
    place = __reduce_min_sync(ALL_LANES, place);
    if (lane_id() == 0) job.state().best[block] = ls_token_key(top, block * BLOCK + place);
    if (block != 0) return;
    if (lane_id() == 0) *job.state().listed = 0;
    job.state().histogram->clear();
}

// The sampling softmax.
static __global__ void probabilities_kernel(const __grid_constant__ SampleJob job) {
    __shared__ uint4 buffers[TILE_WARPS][tile_buffer_units(sizeof(float))];
    const ls_sample_op &d = job.op.sample;
    const unsigned block = blockIdx.x * TILE_WARPS + uniform(warp_id());
    await_previous_kernel();
    if (block >= job.blocks) return;
    const ls_sample_args sample = job.sample();
    const uint64_t best = job.best_key();
    Tile<1>::Values x;
    const Tile<1> tile = load_block(x, job, sample.output, block);
    LS_UNROLL
    for (unsigned i = 0; i < Tile<1>::LENGTH; i++)
        x[0][i] = sample.temperature > 0 ? ls_token_probability(x[0][i], ls_key_logit(best), sample.temperature)
                                         : float(int32_t(block * BLOCK + column(i)) == ls_best_token(best));
    const float sum = row_sum(x[0]);
    if (d.sums.data && lane_id() == 0) static_cast<float *>(ls_row_at(d.sums, sample.output))[block] = sum;
    if (d.probabilities.data) store_tile(x, tile, d.probabilities, buffers[warp_id()]);
}

static __global__ void greedy_kernel(const __grid_constant__ SampleJob job) {
    await_previous_kernel();
    const int32_t token = ls_best_token(job.best_key());
    if (threadIdx.x == 0) job.deliver(token);
}

void ls_cuda_sample(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const ls_sample_op &d = op->sample;
    const bool sampled = pass->samples ? pass->shape.sampled : d.settings.temperature > 0 && !d.greedy;
    const bool cuts = pass->samples ? pass->shape.cuts : sampled && ls_sample_has_cuts(&d.settings);
    const unsigned width = op->src.width, blocks = LS_CEIL_DIV(width, BLOCK), batch = batch_rows(rows, width);
    for (SampleJob job = {*op, pass->samples, pass->sampled, static_cast<char *>(pass->scratch), 0, width, blocks};
         job.first < rows; job.first += batch) {
        const dim3 grid(LS_CEIL_DIV(blocks, TILE_WARPS), LS_MIN(batch, rows - job.first));
        launch_sharing(pass, best_kernel, grid, TILE_WARPS * WARP, 0, job);
        if (d.probabilities.data || d.sums.data) launch(pass, probabilities_kernel, grid, TILE_WARPS * WARP, 0, job);
        if (sampled)
            sample_rows(pass, job, grid.y, cuts);
        else if (job.sampled || op->dst.data)
            launch_sharing(pass, greedy_kernel, dim3(1, grid.y), WARP, 0, job);
    }
}
