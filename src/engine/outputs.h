/* What is done with a pass's logits on their own device, where that spares them the journey to the host. */
#ifndef LS_ENGINE_OUTPUTS_H
#define LS_ENGINE_OUTPUTS_H

#include "engine/context.h"

/* Copies them to their destinations, which are in the memory of context->logits_queue. */
ls_status ls_outputs_copy(const ls_context *context, ls_error *err);

/* Delivers the log-probability of each sampled token whose destination wants that. The logits are then gone. */
ls_status ls_outputs_score(ls_context *context, ls_error *err);

#endif
