/* Assertions that the tests of the loaders share. */
#ifndef LS_TESTS_SOURCE_CHECKS_H
#define LS_TESTS_SOURCE_CHECKS_H

#include "models/architectures.h"
#include "models/model.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

ls_source *source_open(const char *path);

/* Opening fails with one line that names the path, holds `words`, and gives a way out after a semicolon. */
void assert_source_refused(const char *path, ls_status status, const char *words);

void assert_source_config(const ls_source *source, ls_config want);

/* Takes a tensor that must have this format and shape. */
const ls_tensor *source_take(ls_source *source, const char *name, const ls_format *format, size_t rows, size_t columns);

/* A small tensor with its bytes in memory, until the next call. */
const ls_tensor *source_loaded(const ls_tensor *tensor);

/* Cuts `file` to every shorter length, and each time `path` must be refused. */
void assert_every_cut_refused(const char *path, const char *file);

/* Damages each byte of `file` in turn. If `path` still opens, all its tensors must be readable. */
void assert_any_damage_survived(const char *path, const char *file);

/* A tensor that nobody took, or NULL. */
const ls_tensor *source_untaken(const ls_source *source);

#endif
