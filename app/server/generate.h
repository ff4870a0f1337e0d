/* The routes that run the model. They run on the connection's own thread, and simply wait for the worker. */
#ifndef SERVER_GENERATE_H
#define SERVER_GENERATE_H

#include "server/http/exchange.h"

route_fn respond_with_replies;

/* Cancels what is left of the exchange's replies, and frees them. */
void generation_release(exchange *x);

#endif
