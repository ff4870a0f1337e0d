/* Requests to the hub, with its token, redirects, retries and refusals. */
#ifndef LOCKSTEP_HUB_HTTP_H
#define LOCKSTEP_HUB_HTTP_H

#include "hub/name.h"

#define HUB_OFFLINE_COMMAND "lockstep bench shape:smollm2-135m:q8_0"

enum { SHA256_DIGITS = 64 };

typedef struct hub_client hub_client;

/* Takes the bytes that stand at `position` of the body. They come in order, but may start again from 0.
 * To end the request, it sets `err` and returns false. */
typedef bool hub_receiver(void *context, uint64_t position, const char *data, size_t size, ls_error *err);

typedef struct {
    uint64_t size;
    char sha256[SHA256_DIGITS + 1]; /* empty if the hub gives none */
} hub_file_facts;

/* Reads the settings from the environment, and sends nothing. `name` must outlive the client. */
hub_client *hub_client_open(const hub_name *name, ls_error *err);
void hub_client_close(hub_client *client);

/* Gets the JSON that describes the repository at the name's revision. */
bool hub_get_listing(hub_client *client, hub_receiver *receive, void *context, ls_error *err);

/* In these, `route` is the part of the URL after the endpoint, not yet escaped. */
bool hub_describe(hub_client *client, const char *route, hub_file_facts *facts, ls_error *err);

/* Gets a file that never changes and has `size` bytes, from `offset` on. Success means that its last byte came. */
bool hub_get_rest(hub_client *client, const char *route, uint64_t offset, uint64_t size, hub_receiver *receive,
                  void *context, ls_error *err);

#endif
