/* One tensor on its way into a GGUF file. */
#ifndef LS_EXPORT_TENSORS_H
#define LS_EXPORT_TENSORS_H

#include "base/pool.h"
#include "quant/format.h"

#include <lockstep/model.h>

typedef struct {
    ls_write_fn *write;
    void *user;
    uint64_t total;
    ls_pool *pool;
} ls_sink;

ls_status ls_sink_write(const ls_sink *sink, const void *bytes, size_t count, ls_error *err);

/* `to` has the shape, the format and the interleaving that the file is to have, and no data. Pads to the alignment. */
ls_status ls_save_tensor(const ls_sink *sink, const ls_tensor *to, const ls_tensor *from, ls_error *err);

#endif
