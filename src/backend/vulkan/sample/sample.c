/* Sampling. */
#include "backend/vulkan/runtime/record.h"

enum { GROUP = 256, TEAMS = GROUP / LS_VK_CHUNK_TEAM };

_Static_assert(LS_NO_TOKEN + 1 == 0 && sizeof(ls_sample_args) == 32 && sizeof(ls_batch_row) == 16,
               "the shaders read these");

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    const size_t width = op->src.width, keys = LS_ROUND_UP(LS_CEIL_DIV(width, LS_SAMPLING_BLOCK), 2);
    return LS_MIN(plan ? plan->max_outputs : rows, LS_VK_SAMPLES_AT_ONCE) *
           (LS_VK_SAMPLE_HEADER_BYTES + keys * sizeof(uint64_t) + width * LS_VK_CANDIDATE_BYTES);
}

static void sample_rows(ls_vk_recorder *r, const ls_op *op, size_t first, size_t rows) {
    const ls_sample_op *d = &op->sample;
    const ls_rows sampled = {ls_vk_pointer(r->sampled), 1, 1, LS_I32, LS_ROW_MAJOR},
                  dst = r->samples ? sampled : op->dst;
    const uint64_t each = r->samples ? r->samples : ls_vk_address(d->each);
    const ls_vk_sample arguments = {each ? each + first * sizeof(ls_sample_args) : 0,
                                    r->scratch,
                                    d->seed,
                                    d->settings.top_p,
                                    ls_vk_operand(r, ls_rows_part(op->src, each ? 0 : first, 0, 0)),
                                    ls_vk_operand(r, ls_rows_part(dst, first, 0, 0)),
                                    ls_vk_operand(r, ls_rows_part(d->positions, first, 0, 0)),
                                    ls_vk_operand(r, ls_rows_part(d->probabilities, first, 0, 0)),
                                    ls_vk_operand(r, ls_rows_part(d->sums, first, 0, 0)),
                                    (uint32_t)rows,
                                    (uint32_t)op->src.width,
                                    d->greedy,
                                    d->choice + (uint32_t)first,
                                    d->position,
                                    d->settings.top_k,
                                    d->settings.least_weight,
                                    d->settings.temperature};
    const ls_rows operands[] = {op->src, d->probabilities};
    const bool samples = r->samples ? r->shape.sampled : !d->greedy && d->settings.temperature > 0;
    const ls_vk_grid by_block = ls_vk_line(rows * LS_CEIL_DIV(LS_CEIL_DIV(op->src.width, LS_SAMPLING_BLOCK), TEAMS));
    ls_vk_variant v = ls_vk_variant_for(r, operands, LS_COUNT(operands), GROUP);
    v.step = LS_VK_FIND_BEST;
    LS_VK_LAUNCH(r, sample, v, arguments, by_block);
    v.step = LS_VK_LIST_TOKENS;
    const bool may_cut = samples && (r->samples || ls_sample_has_cuts(&d->settings));
    if (may_cut || d->probabilities.data || d->sums.data) LS_VK_LAUNCH(r, sample, v, arguments, by_block);
    ls_vk_variant pick = {.group = LS_VK_LARGEST_GROUP};
    if (samples) pick = ls_vk_variant_for(r, &op->src, 1, LS_VK_LARGEST_GROUP);
    pick.step = LS_VK_PICK;
    pick.kind = samples;
    if (dst.data) LS_VK_LAUNCH(r, sample, pick, arguments, ls_vk_line(rows));
}

static void record_sample(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    enum { TOKENS_TO_A_TURN = 64 }; /* of up to 20 passes by a workgroup */
    ls_vk_require_turns(r, op->src.width / TOKENS_TO_A_TURN, "so many logits");
    for (size_t first = 0; first < rows; first += LS_VK_SAMPLES_AT_ONCE)
        sample_rows(r, op, first, LS_MIN(rows - first, LS_VK_SAMPLES_AT_ONCE));
}

const ls_vk_operation ls_vk_op_sample = {record_sample, scratch_bytes};
