#include "base/options.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

void ls_options_init(void *options, size_t size, const void *defaults, size_t defaults_size) {
    memset(options, 0, size);
    memcpy(options, defaults, LS_MIN(size, defaults_size));
    memcpy(options, &size, sizeof size);
}

ls_status ls_options_read(void *own, size_t own_size, const void *given, const char *type_name, ls_error *err) {
    if (!given) return LS_OK;
    size_t size;
    memcpy(&size, given, sizeof size);
    if (size <= sizeof size || size % sizeof size)
        return ls_fail(err, LS_ERR_ARGUMENT, "%s has size %zu; fill it with %s_init first", type_name, size, type_name);
    if (size > own_size)
        return ls_fail(err, LS_ERR_ARGUMENT, "%s has size %zu, more than Lockstep " LS_VERSION " knows; upgrade it",
                       type_name, size);
    memcpy(own, given, size);
    return LS_OK;
}
