/* A file that appears whole or not at all. It is written under another name, and replaces the old one at the end. */
#ifndef CLI_OUTPUT_FILE_H
#define CLI_OUTPUT_FILE_H

#include <stdbool.h>
#include <stdio.h>

typedef struct {
    FILE *stream;
    const char *name; /* as the user gave it */
    char *target;     /* with links followed; NULL for a pipe or a device, which is written directly */
    char *temporary;
} output_file;

/* One may be open at a time. Call output_file_close afterwards even if this fails. */
bool output_file_open(output_file *file, const char *path);
bool output_file_write(output_file *file, const void *data, size_t size);
bool output_file_commit(output_file *file);

/* Discards whatever was not committed. Accepts a zeroed struct. */
void output_file_close(output_file *file);

#endif
