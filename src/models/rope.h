#ifndef LS_MODELS_ROPE_H
#define LS_MODELS_ROPE_H

#include "io/config.h"

/* What the scaling divides a pair's frequency by. It is f32, as the base is, so that a GGUF file can hold it exactly.
 */
float ls_rope_divisor(const ls_rope_config *rope, size_t pair, size_t head_size);

/* Attention pairs channel i of a head with i + half. Where RoPE covers only a head's start, queries and keys are loaded
 * in an order that pairs those channels so, and the rest turn by nothing. This is where a channel comes from, for heads
 * one after another. It serves as an ls_shuffle about an ls_config. */
size_t ls_rope_channel(const void *config, size_t index);

/* YaRN and LongRoPE lengthen the channels that turn, in queries and keys alike. If that is all of them, it comes to the
 * second factor on the scores. */
double ls_rope_attention_factor(const ls_rope_config *rope);
float ls_rope_score_factor(const ls_rope_config *rope);

/* Sets *step to the angle by which a RoPE pair turns for each position, in units of 2^-64 turn. `divisor` is the
 * pair's own, if the file has them, or 1. Returns false if that angle is not between none and a whole turn. */
bool ls_rope_step(const ls_rope_config *rope, size_t pair, size_t head_size, float divisor, uint64_t *step);

#endif
