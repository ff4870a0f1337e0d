/* A reader stops at the first thing that Lockstep lacks. For ls_model_check, it reports that and goes on to the next.
 */
#ifndef LS_IO_FINDINGS_H
#define LS_IO_FINDINGS_H

#include "base/bytes.h"

#include <lockstep/base.h>

enum { LS_MOST_FINDINGS = 64 };

typedef struct {
    void (*report)(void *user, const char *message); /* or NULL */
    void *user;
    size_t count;
    uint64_t subjects[LS_MOST_FINDINGS]; /* their hashes */
    ls_error first;
} ls_findings;

/* Turns LS_ERR_UNSUPPORTED into LS_OK and empties its message, which is reported if it is the first on its subject.
 * With NULL for the findings, or too many, the status comes back as it is. */
ls_status ls_go_past(ls_findings *findings, ls_status status, ls_str subject, ls_error *err);

/* For where a reader cannot go on without what it went past. */
static inline ls_status ls_stop_if_found(const ls_findings *findings) {
    return findings && findings->count ? LS_ERR_UNSUPPORTED : LS_OK;
}

#endif
