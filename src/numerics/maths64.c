#include "numerics/maths64.h"

#include <stdint.h>
#include <string.h>

#define LN2 0x1.62e42fefa39efp-1
#define TWO_PI 0x1.921fb54442d18p2
#define SQRT2 0x1.6a09e667f3bcdp0
enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023, TERMS = 20 };

static double power_of_two(int64_t n) {
    const uint64_t bits = (uint64_t)(n + EXPONENT_BIAS) << MANTISSA_BITS;
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* 2^n * e^r, with e^r from its Taylor series. */
double ls_exp64(double x) {
    const int64_t n = (int64_t)(x / LN2);
    const double r = x - (double)n * LN2;
    double sum = 1;
    for (int k = TERMS; k > 0; k--) sum = 1 + sum * r / k;
    return sum * power_of_two(n);
}

/* n ln 2 + ln m, with ln m = 2 atanh((m - 1) / (m + 1)) from its series. */
double ls_log64(double x) {
    const double raised = x * SQRT2; /* so that m falls between 1 / sqrt(2) and sqrt(2) */
    uint64_t bits;
    memcpy(&bits, &raised, sizeof bits);
    const int64_t n = (int64_t)(bits >> MANTISSA_BITS) - EXPONENT_BIAS;
    const double m = x / power_of_two(n), z = (m - 1) / (m + 1);
    double sum = 0;
    for (int k = TERMS; k >= 0; k--) sum = sum * (z * z) + 1.0 / (2 * k + 1);
    return (double)n * LN2 + 2 * z * sum;
}

double ls_rope_turns(double log_base, size_t pair, size_t head_size) {
    return ls_exp64(-(double)(2 * pair) / (double)head_size * log_base) / TWO_PI;
}
