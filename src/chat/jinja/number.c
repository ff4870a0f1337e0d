#include "chat/jinja/number.h"

#include "base/memory.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Python writes an exponent only outside this range. */
enum { MIN_PLAIN_EXPONENT = -4, MAX_PLAIN_EXPONENT = 15 };

enum { HUGE_EXPONENT = 1 << 20 /* far beyond a double's, and safe to subtract from */ };

enum { PARSING_STEPS = 100 }; /* of a float */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* Gives the power of ten of the first digit. */
static int shortest_digits(char digits[DBL_DECIMAL_DIG + 1], double magnitude) {
    char text[JINJA_NUMBER_SIZE];
    for (int decimals = 0; decimals < DBL_DECIMAL_DIG; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, magnitude);
        if (strtod(text, NULL) == magnitude) break;
    }
    const char *at = text;
    for (; *at != 'e'; at++)
        if (is_digit(*at)) *digits++ = *at;
    *digits = '\0';
    return (int)strtol(at + 1, NULL, 10);
}

void ls_jinja_format_float(char text[JINJA_NUMBER_SIZE], double number) {
    static const char zeros[] = "000000000000000";
    char digits[DBL_DECIMAL_DIG + 1] = "";
    const int exponent = shortest_digits(digits, fabs(number)), count = (int)strlen(digits), whole = exponent + 1;
    const char *sign = signbit(number) ? "-" : "";
    if (exponent < MIN_PLAIN_EXPONENT || exponent > MAX_PLAIN_EXPONENT)
        snprintf(text, JINJA_NUMBER_SIZE, "%s%c%s%se%+03d", sign, *digits, count > 1 ? "." : "", digits + 1, exponent);
    else if (whole <= 0)
        snprintf(text, JINJA_NUMBER_SIZE, "%s0.%.*s%s", sign, -whole, zeros, digits);
    else if (whole >= count)
        snprintf(text, JINJA_NUMBER_SIZE, "%s%s%.*s.0", sign, digits, whole - count, zeros);
    else
        snprintf(text, JINJA_NUMBER_SIZE, "%s%.*s.%s", sign, whole, digits, digits + whole);
}

typedef struct {
    jinja_run *run;
    ls_str text;
    size_t at;
} reader;

static char ahead(const reader *r, size_t distance) {
    return r->at + distance < r->text.length ? r->text.data[r->at + distance] : '\0';
}

/* Appends a run of digits, without the underscores that may group them, and counts them. */
static long read_digits(reader *r, char digits[JINJA_NUMBER_SIZE]) {
    const size_t start = strlen(digits);
    size_t length = start;
    while (is_digit(ahead(r, 0))) {
        if (length == JINJA_NUMBER_SIZE - 1)
            ls_jinja_fail(r->run, LS_ERR_UNSUPPORTED, "a number of more than %zu digits is not supported", length);
        digits[length++] = ahead(r, 0);
        r->at += ahead(r, 1) == '_' && is_digit(ahead(r, 2)) ? 2 : 1;
    }
    digits[length] = '\0';
    return (long)(length - start);
}

static long read_exponent(reader *r) {
    const char sign = ahead(r, 1);
    const size_t prefix = sign == '+' || sign == '-' ? 2 : 1;
    if ((ahead(r, 0) != 'e' && ahead(r, 0) != 'E') || !is_digit(ahead(r, prefix))) return 0;
    r->at += prefix;
    char digits[JINJA_NUMBER_SIZE] = "";
    read_digits(r, digits);
    const long magnitude = strtol(digits, NULL, 10);
    return (sign == '-' ? -1 : 1) * LS_MIN(magnitude, HUGE_EXPONENT);
}

/* The power of ten that the fraction and the exponent put on the digits. */
static long read_scale(reader *r, char digits[JINJA_NUMBER_SIZE]) {
    long decimals = 0;
    if (ahead(r, 0) == '.' && is_digit(ahead(r, 1))) {
        r->at++;
        decimals = read_digits(r, digits);
    }
    return read_exponent(r) - decimals;
}

size_t ls_jinja_read_number(jinja_run *run, ls_str text, bool whole_only, jinja_value *number) {
    reader r = {run, text, 0};
    char digits[JINJA_NUMBER_SIZE] = "";
    if (!read_digits(&r, digits)) return 0;
    ls_jinja_spend(run, r.at);
    const size_t whole_length = r.at;
    const long scale = whole_only ? 0 : read_scale(&r, digits);
    if (r.at > whole_length) {
        ls_jinja_spend(run, PARSING_STEPS);
        char pointless[2 * JINJA_NUMBER_SIZE];
        snprintf(pointless, sizeof pointless, "%se%ld", digits, scale);
        *number = jinja_float(strtod(pointless, NULL));
        return r.at;
    }
    errno = 0;
    *number = jinja_integer(strtoll(digits, NULL, 10));
    if (errno) ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "an integer beyond 64 bits is not supported");
    return r.at;
}
