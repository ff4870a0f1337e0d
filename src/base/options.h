/* Public structs that start with their size, so that a program and the library may differ in age. */
#ifndef LS_BASE_OPTIONS_H
#define LS_BASE_OPTIONS_H

#include <lockstep/base.h>

/* Fills the caller's struct of `size` bytes from the library's defaults. */
void ls_options_init(void *options, size_t size, const void *defaults, size_t defaults_size);

/* Lays the caller's struct, which may be NULL or shorter, over `own`, which holds the defaults. */
ls_status ls_options_read(void *own, size_t own_size, const void *given, const char *type_name, ls_error *err);

#endif
