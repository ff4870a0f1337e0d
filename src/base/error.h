/* Failure messages. Write one where the cause is known; callers only pass the status up. */
#ifndef LS_BASE_ERROR_H
#define LS_BASE_ERROR_H

#include <lockstep/base.h>

/* Control characters become '?', so that text from a file cannot break the line or drive a terminal. */
void ls_set_error(ls_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Macros, so that the compiler and the analyser can see which status comes back. */
#define ls_fail(err, status, ...) (ls_set_error(err, __VA_ARGS__), (status))
#define ls_out_of_memory(err) ls_fail(err, LS_ERR_MEMORY, "out of memory; close other programs or use a smaller model")

/* Appends to a list for a message, "a, b, c", which starts as "". */
enum { LS_LIST_SIZE = 384 };
void ls_list_append(char list[LS_LIST_SIZE], const char *name);

#define LS_TRY(call)                                                                                                   \
    do {                                                                                                               \
        const ls_status ls_tried = (call);                                                                             \
        if (ls_tried != LS_OK) return ls_tried;                                                                        \
    } while (0)

#endif
