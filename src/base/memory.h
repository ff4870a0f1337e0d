/* All of the library's host memory comes from here. */
#ifndef LS_BASE_MEMORY_H
#define LS_BASE_MEMORY_H

#include <lockstep/base.h>

#define LS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define LS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define LS_MAX(a, b) ((a) > (b) ? (a) : (b))
#define LS_CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define LS_ROUND_UP(a, b) (LS_CEIL_DIV(a, b) * (b))

/* These return NULL only on failure, overflow included, and their memory goes to ls_free. */
void *ls_calloc(size_t count, size_t size);
void *ls_realloc(void *memory, size_t count, size_t size);
char *ls_strndup(const char *text, size_t length);

/* Zeroed, page-aligned memory that is resident only once touched, on huge pages if it is large. */
void *ls_pages_alloc(size_t bytes);
/* The same on small pages, for memory of which little may ever be touched. */
void *ls_pages_alloc_sparse(size_t bytes);
void ls_pages_free(void *pages, size_t bytes);

#endif
