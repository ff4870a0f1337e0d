/* What the fuzz targets share. */
#ifndef LS_TESTS_FUZZ_HARNESS_H
#define LS_TESTS_FUZZ_HARNESS_H

#include <lockstep/model.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Stops the run, and so keeps its input, unless the condition holds. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* Whether a call succeeded. If not, it must have given a cause, which no input this small makes a lack of memory. */
bool fuzz_succeeded(ls_status status, const ls_error *err);

/* Replaces the files of a scratch folder by those of a bundle, in which each follows a line "==> NAME FILLER". It is
 * lengthened by FILLER bytes, so that no mutation is spent on weights. One that is named *.safetensors and starts with
 * a brace is a header, and gets its length put in front. "pooling.json" becomes "p/config.json". Gives the first file
 * if that is *.gguf, or else the folder. */
const char *fuzz_unpack(const uint8_t *bundle, size_t size);

/* The same for one file as it stands. Gives the folder. */
const char *fuzz_write(const char *name, const uint8_t *data, size_t size);

#endif
