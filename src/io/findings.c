#include "io/findings.h"

#include "io/hash.h"

ls_status ls_go_past(ls_findings *f, ls_status status, ls_str subject, ls_error *err) {
    if (!f || status != LS_ERR_UNSUPPORTED || f->count == LS_MOST_FINDINGS) return status;
    const uint64_t hash = ls_hash(0, subject.data, subject.length);
    size_t i = 0;
    while (i < f->count && f->subjects[i] != hash) i++;
    if (i == f->count && *err->message) {
        if (!f->count) f->first = *err;
        f->subjects[f->count++] = hash;
        if (f->report) f->report(f->user, err->message);
    }
    *err->message = '\0';
    return LS_OK;
}
