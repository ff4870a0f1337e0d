/* A folder's tensors, given in memory. Each passes for a file, so whatever reads a folder reads these alike. */
#ifndef LS_IO_SAFETENSORS_TENSORS_H
#define LS_IO_SAFETENSORS_TENSORS_H

#include "io/safetensors/config.h"

#include <lockstep/training.h>

/* It must outlive the source. */
typedef struct {
    ls_memory_reader reader; /* first, so that a file leads here */
    const ls_queue *queue;
    const ls_named_tensor *tensors;
    size_t count;
    void *scratch; /* on that device, for models/resident.h */
} ls_given_tensors;

/* Fills a source that has only its config. */
ls_status ls_load_tensors(ls_source *source, ls_given_tensors *given, const ls_storage *storage, const char *path,
                          ls_error *err);

/* From folder.c: takes a source from its tensors as a folder names them to one that is ready for look-up. */
ls_status ls_folder_adapt(ls_source *source, const ls_storage *storage, const char *path, ls_error *err);

#endif
