/* The chat page. Its files, in page/, are built into the program as they are. */
#ifndef SERVER_WEB_PAGE_H
#define SERVER_WEB_PAGE_H

#include "server/http/exchange.h"

/* For "/", and for "/web/" and a file's name. */
route_fn respond_with_page;

#endif
