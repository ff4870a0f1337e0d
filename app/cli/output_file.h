/* A file that appears whole or not at all, and replaces nothing that the user may want to keep. */
#ifndef CLI_OUTPUT_FILE_H
#define CLI_OUTPUT_FILE_H

#include <stdbool.h>
#include <stdio.h>

typedef struct {
    const char *name;      /* as the user gave it */
    const char *signature; /* an old file that starts with this may be replaced; if NULL, only an empty one */
    bool force;            /* any may */

    FILE *stream;
    char *target;    /* with links followed; NULL for a pipe or a device, which is written directly */
    char *temporary; /* its name on the way there... */
    bool unnamed;    /* ...unless it has none yet */
} output_file;

/* Set the first three fields, and zero the rest. One may be open at a time. Close it even if this fails. */
bool output_file_open(output_file *file);
bool output_file_write(output_file *file, const void *data, size_t size);
bool output_file_commit(output_file *file);

/* Discards whatever was not committed. Accepts one that was never opened. */
void output_file_close(output_file *file);

#endif
