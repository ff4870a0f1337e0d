/* exp and log in f64 from the exact operations alone, so that tables built on any host have the same bits.
 * Both are good to a few units in the last place, for arguments and results that are normal numbers. */
#ifndef LS_BASE_MATHS64_H
#define LS_BASE_MATHS64_H

double ls_exp64(double x);
double ls_log64(double x);

#endif
