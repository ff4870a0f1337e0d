/* Stands in for glibc's allocator, for the libraries that we use too, so that any one request for memory can be
 * refused. It defines malloc, so only one file of a program may include it. */
#ifndef LS_TESTS_SCARCE_MEMORY_H
#define LS_TESTS_SCARCE_MEMORY_H

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct {
    atomic_long requests;      /* since scarce_begin */
    atomic_long first, last;   /* those that fail, counting from 1 */
    atomic_long blocks, pages; /* held now. A sanitizer's strdup goes around the count, but it finds leaks itself */
} scarce;

static void scarce_begin(long first, long last) {
    scarce.requests = 0;
    scarce.first = first;
    scarce.last = last;
}

/* Whether any request failed. */
static bool scarce_end(void) {
    scarce.last = 0;
    return scarce.requests >= scarce.first;
}

#ifdef __GLIBC__
#define HAS_SCARCE_MEMORY 1

#ifdef __SANITIZE_ADDRESS__
#define REAL(name) __interceptor_##name
#define COUNTED 0
#else
#define REAL(name) __libc_##name
#define COUNTED 1
#endif

/* The loader calls these before a sanitizer has started. */
#define EARLY __attribute__((no_sanitize("address", "undefined")))
#define EXPORTED EARLY __attribute__((visibility("default")))

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
void *REAL(malloc)(size_t bytes);
void *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *memory, size_t bytes);
void REAL(free)(void *memory);

EARLY static bool is_refused(void) {
    const long request = ++scarce.requests;
    if (request < scarce.first || request > scarce.last) return false;
    errno = ENOMEM;
    return true;
}

EARLY static void *counted(void *memory) {
    if (memory) scarce.blocks += COUNTED;
    return memory;
}

EARLY static long pages_in(size_t bytes) { return (long)((bytes + (size_t)getpagesize() - 1) / (size_t)getpagesize()); }

EXPORTED void *malloc(size_t bytes) { return is_refused() ? NULL : counted(REAL(malloc)(bytes)); }
EXPORTED void *calloc(size_t count, size_t size) { return is_refused() ? NULL : counted(REAL(calloc)(count, size)); }

EXPORTED void *realloc(void *memory, size_t bytes) {
    if (!memory) return malloc(bytes);
    return is_refused() ? NULL : REAL(realloc)(memory, bytes);
}

EXPORTED void free(void *memory) {
    if (memory) scarce.blocks -= COUNTED;
    REAL(free)(memory);
}

EXPORTED void *mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    if (is_refused()) return MAP_FAILED;
    void *pages = (void *)syscall(SYS_mmap, address, bytes, protection, flags, file, offset); /* NOLINT */
    if (pages != MAP_FAILED) scarce.pages += pages_in(bytes);
    return pages;
}

EXPORTED int munmap(void *pages, size_t bytes) {
    scarce.pages -= pages_in(bytes);
    return (int)syscall(SYS_munmap, pages, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */

#else
#define HAS_SCARCE_MEMORY 0
#endif

#endif
