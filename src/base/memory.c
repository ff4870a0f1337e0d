#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE ((size_t)2 << 20)

void *ls_calloc(size_t count, size_t size) { return calloc(count ? count : 1, size ? size : 1); }

void *ls_realloc(void *memory, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return NULL;
    return realloc(memory, bytes ? bytes : 1);
}

char *ls_strndup(const char *text, size_t length) {
    char *copy = ls_calloc(length + 1, 1);
    if (copy && length) memcpy(copy, text, length);
    return copy;
}

void ls_free(void *memory) { free(memory); }

static size_t whole_pages(size_t bytes) { return LS_ROUND_UP(LS_MAX(bytes, 1), (size_t)sysconf(_SC_PAGESIZE)); }

void *ls_pages_alloc(size_t bytes) {
    if (bytes > SIZE_MAX / 2) return NULL;
    bytes = whole_pages(bytes);
    /* Only aligned stretches become huge pages, so map more than is needed and trim both ends. */
    const size_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *mapped = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    if (!slack) return mapped;
    const size_t lead = -(uintptr_t)mapped % HUGE_PAGE;
    if (lead) munmap(mapped, lead);
    munmap(mapped + lead + bytes, slack - lead);
#ifdef MADV_HUGEPAGE
    madvise(mapped + lead, bytes, MADV_HUGEPAGE);
#endif
    return mapped + lead;
}

void *ls_pages_alloc_sparse(size_t bytes) {
    void *pages = ls_pages_alloc(bytes);
#ifdef MADV_NOHUGEPAGE
    if (pages) madvise(pages, whole_pages(bytes), MADV_NOHUGEPAGE);
#endif
    return pages;
}

void ls_pages_free(void *pages, size_t bytes) {
    if (pages) munmap(pages, whole_pages(bytes));
}
