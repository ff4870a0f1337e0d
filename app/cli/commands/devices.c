#include "cli/engine.h"
#include "cli/options.h"
#include "cli/report.h"

#include <stdlib.h>

static bool print_devices(char **arguments) {
    parse_arguments(&devices_command, (option[]){END_OF_OPTIONS}, arguments);
    size_t count;
    ls_device_info *devices = list_devices(&count);
    if (!devices) return false;
    for (size_t i = 0; i < count; i++) printf("%-13s %s\n", devices[i].name, devices[i].description);
    free(devices);
    return true;
}

const command devices_command = {
    .name = "devices",
    .synopsis = "",
    .summary = "List the devices present",
    .details = "Prints one a line, starting with the name that --device takes.\n",
    .model = MODEL_NONE,
    .run = print_devices,
};
