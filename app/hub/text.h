/* Messages, paths and names: the string handling that the downloader's files share. */
#ifndef LOCKSTEP_HUB_TEXT_H
#define LOCKSTEP_HUB_TEXT_H

#include <lockstep/base.h>

enum { HUB_PATH_MAX = 4096 }; /* of a local path, or of a URL that we compose */

#define HUB_NO_MEMORY "out of memory; close other programs"
#define HUB_PRINTF(string, first) __attribute__((format(printf, string, first)))

/* Writes one line of printable text into `err`, which may be NULL. */
void hub_set_error(ls_error *err, const char *format, ...) HUB_PRINTF(2, 3);
#define hub_fail(err, ...) (hub_set_error(err, __VA_ARGS__), false)

/* Like snprintf, but a result that does not fit is a failure. */
bool hub_path(char out[HUB_PATH_MAX], ls_error *err, const char *format, ...) HUB_PRINTF(3, 4);

bool hub_starts_with(const char *text, const char *prefix);
bool hub_ends_with(const char *text, const char *suffix);
bool hub_is_web_url(const char *text);

/* Whether `text` is exactly `digits` lower-case hexadecimal digits. */
bool hub_is_hex(const char *text, size_t digits);

/* Whether `path` is printable, and stays inside any folder that it is appended to. */
bool hub_is_inner_path(const char *path);

#endif
