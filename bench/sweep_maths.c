/* Puts every f32 through the contract's exp and log, and prints their worst errors against float64. exp is defined for
 * x <= 0 and NaN, and log is used from 1 up. Each instruction set's exp has to give the scalar one's bits. */
#include "backend/cpu/kernels.h"
#include "base/environment.h"

#include <stdio.h>

enum { RUN = 4096 };

typedef struct {
    double ulps, relative;
    float at;
} worst;

static void note(worst *w, float x, float got, double want) {
    int exponent;
    (void)frexp(want, &exponent);
    const double error = fabs(got - want), ulps = ldexp(error, 24 - exponent);
    if (!(ulps <= w->ulps)) *w = (worst){ulps, w->relative, x};
    if (want != 0) w->relative = fmax(w->relative, error / fabs(want));
}

static size_t count_differences(const float *x, const float *want) {
    size_t count = 0;
    const ls_isa *isa;
    for (unsigned index = 0; (isa = ls_isa_present(index))->kernels != &ls_kernels_portable; index++) {
        float got[RUN];
        isa->kernels->probabilities(got, x, RUN, 0, 1); /* by way of ls_exp_or_zero */
        for (size_t i = 0; i < RUN; i++) count += ls_bits(got[i]) != ls_bits(isnan(x[i]) ? 0 : want[i]);
    }
    return count;
}

int main(void) {
    (void)ls_environment_enter();
    worst of_exp = {0}, of_log = {0};
    size_t wrong = 0;
    for (uint64_t first = ls_bits(-0.0F); first <= UINT32_MAX; first += RUN) {
        float x[RUN], y[RUN];
        for (size_t i = 0; i < RUN; i++) {
            x[i] = ls_from_bits((uint32_t)(first + i));
            y[i] = ls_exp(x[i]);
            if (x[i] >= LS_EXP_FLOOR)
                note(&of_exp, x[i], y[i], exp((double)x[i]));
            else
                wrong += isnan(x[i]) ? !isnan(y[i]) : ls_bits(y[i]) != 0;
            wrong += y[i] > 1 || ls_bits(ls_exp_or_zero(x[i])) != ls_bits(isnan(x[i]) ? 0 : y[i]);
        }
        wrong += count_differences(x, y);
    }
    for (uint32_t bits = ls_bits(1); bits < LS_INFINITY_BITS; bits++)
        note(&of_log, ls_from_bits(bits), ls_log(ls_from_bits(bits)), log((double)ls_from_bits(bits)));
    printf("exp: %.3f ulp at %a, relative %.3g\n", of_exp.ulps, of_exp.at, of_exp.relative);
    printf("log: %.3f ulp at %a, relative %.3g\n", of_log.ulps, of_log.at, of_log.relative);
    printf("%zu results break the contract\n", wrong);
    return wrong != 0;
}
