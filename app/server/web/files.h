/* The files of page/. cmake/embed_page.cmake defines them. */
#ifndef SERVER_WEB_FILES_H
#define SERVER_WEB_FILES_H

#include <stddef.h>

typedef struct {
    const char *name, *type;
    const unsigned char *bytes;
    size_t size;
} page_file;

extern const page_file page_files[]; /* it ends with one that has no name */

#endif
