/* What every part of Lockstep shares: statuses, versions, devices and digests.
 *
 * Conventions of the whole API:
 * - A call that can fail returns an ls_status and, if `err` is not NULL, writes one line for people into it.
 *   The library never prints, exits or aborts.
 * - Arguments are borrowed for the call, unless its comment says otherwise. Whoever opens a handle closes it, and
 *   every close accepts NULL. A failed open sets its output to NULL.
 * - A struct that starts with `size` grows only at its end. Fill it with its _init macro, which sets the size and the
 *   defaults, and then change what you need. A NULL options pointer means all defaults. */
#ifndef LOCKSTEP_BASE_H
#define LOCKSTEP_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default) /* the libraries export what is declared under this, and hide the rest */

#define LS_VERSION "0.1.0"

typedef enum {
    LS_OK = 0,
    LS_ERR_ARGUMENT = 1,    /* the caller passed a value that the function does not take */
    LS_ERR_MEMORY = 2,      /* host or device memory ran out */
    LS_ERR_IO = 3,          /* a file is missing or cannot be read */
    LS_ERR_FORMAT = 4,      /* a file is cut, damaged or of another kind */
    LS_ERR_UNSUPPORTED = 5, /* a sound file that needs something Lockstep lacks */
    LS_ERR_DEVICE = 6,      /* a device is absent or failed */
    LS_ERR_CONTEXT = 7,     /* the tokens do not fit in the context */
    LS_ERR_NUMERIC = 8      /* the model gave no finite logit to sample from */
} ls_status;

/* One line, free of control characters, that names the cause and the way out. */
typedef struct {
    char message[512];
} ls_error;

/* The version of the library that is running, which may be newer than LS_VERSION. */
const char *ls_version(void);

/* Names the contract in docs/numerics.md. Builds that return the same number compute the same bits. */
uint32_t ls_numerics_version(void);

typedef struct {
    char name[32];         /* what `device` options take: "cpu", "cpu:avx2", "cuda:0" */
    char description[224]; /* for people */
} ls_device_info;

/* Writes up to `capacity` of the devices present and returns how many there are. "cpu" comes first, and is another
 * name for the best of the "cpu:" devices that follow it. */
size_t ls_device_list(ls_device_info *devices, size_t capacity);

/* Opens a device, and writes lines for a bug report: what its driver offers and what its self-test found, if it has
 * those. They are cut to `size` bytes, which is at least 1, and written even if the device then cannot be used. */
ls_status ls_device_report(const char *name, char *text, size_t size, ls_error *err);

/* The number of threads that a `threads` option of 0 stands for: the processors that this process may run on, or its
 * container's CPU quota, rounded up, if that is less. */
uint32_t ls_default_threads(void);

/* The bytes of host memory that this process can still use: the least of what the machine has available, what its
 * container has left, and what its resource limits leave. SIZE_MAX if the system does not say. */
size_t ls_available_memory(void);

/* Folds values into a running digest, which starts at 0. The result does not depend on how the values are split
 * between calls, any one flipped bit changes it, and all NaNs count alike. It is not cryptographic. */
uint64_t ls_digest(uint64_t digest, const float *values, size_t count);

/* Releases an array or a string that the library returned. */
void ls_free(void *memory);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
