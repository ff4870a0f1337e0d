/* Reading the parameters that the protocols share, from a request's body. */
#ifndef SERVER_PARAMETERS_H
#define SERVER_PARAMETERS_H

#include "server/request.h"

/* One with `neutral` values, a list in JSON, is taken only with one of those, since then it asks for nothing. A list of
 * parameters ends with one that has no name. */
typedef struct {
    const char *name;
    const char *neutral;
} parameter;

/* NULL if it is not listed. */
const parameter *find_parameter(const parameter *list, const char *name);

/* Refuses a member of the object that is not null, unless `list` or `more`, which may be NULL, takes it. `within` is
 * the parameter that the object is, or NULL for the body, which may also have what read_generation reads, and other
 * servers' parameters with values that ask for nothing. */
bool check_parameters(json_t *object, const char *within, const parameter *list, const parameter *more, problem *p);

/* `stream`, `seed`, `cache_salt`, `ignore_eos` and the sampling parameters. */
bool read_generation(request *r, uint64_t random_seed, problem *p);

/* A string, or a list of them. */
bool read_stops(request *r, const char *name, problem *p);

/* ---- Values. Each leaves *out alone if its parameter is absent, and an empty string counts as absent ---- */

bool read_flag(const json_t *object, const char *name, bool *out, problem *p);
bool read_string(const json_t *object, const char *name, string_view *out, problem *p);
bool read_whole(const json_t *object, const char *name, double least, double most, size_t *out, problem *p);

/* These check the type of a parameter that may be absent. */
bool check_object(const json_t *value, const char *name, problem *p);
bool check_list(const json_t *value, const char *name, problem *p);

bool is_within(const json_t *value, double least, double most);

#endif
