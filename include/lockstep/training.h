/* A model beside its trainer: weights from memory, new weights in place, and logits that stay on the device. */
#ifndef LOCKSTEP_TRAINING_H
#define LOCKSTEP_TRAINING_H

#include <lockstep/model.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* One of a checkpoint's tensors, under its name in transformers. */
typedef struct {
    const char *name;
    ls_view values; /* floats with no gaps. Its last axis is the columns, and the others together are the rows */
} ls_named_tensor;

/* As ls_model_open, for a Hugging Face folder that had these tensors in place of its own, with the same bits. They are
 * in the memory of the queue's device, which need not be the model's. Only config.json is read. */
ls_status ls_model_open_tensors(const char *folder, const ls_queue *queue, const ls_named_tensor *tensors, size_t count,
                                const ls_model_options *options, ls_model **out, ls_error *err);

/* Makes a model what that would have opened, in the memory that it has. It must be from a folder of floats, and nothing
 * else may be using it. Its contexts drop their caches at their next call, and run again the tokens that they hold.
 * Floats on the model's own CUDA device never leave it, and are not checked for being finite.
 *
 * *fits is false, and nothing has changed, if these weights need another plan: they have another type, or their
 * outliers need other operations (docs/numerics.md). Open them as a new model then.
 * After a failure the model is unchanged, or else it refuses to run until an update has succeeded. */
ls_status ls_model_update(ls_model *model, const ls_queue *queue, const ls_named_tensor *tensors, size_t count,
                          bool *fits, ls_error *err);

/* ls_context_feed, where the feeds' `logits` are in the memory of the queue's device, which must be the one that has
 * the model's head. It waits for the queue. Logits that are not finite are handed on. */
ls_status ls_context_feed_to_device(ls_context *context, const ls_queue *queue, const ls_feed *feeds, size_t count,
                                    ls_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
