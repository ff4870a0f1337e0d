#include "hub/http.h"

#include "hub/settings.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define UNKNOWN UINT64_MAX

enum {
    MAX_ATTEMPTS = 4, /* in a row that bring no new byte */
    FIRST_PAUSE_MICROSECONDS = 200 * 1000,
    LONGEST_WAIT_SECONDS = 300, /* for Retry-After */
    MAX_REDIRECTS = 10,
    CONNECT_SECONDS = 15,
    DEFAULT_STALL_SECONDS = 30,
    MAX_HEADER = 256 /* of those that we read */
};

enum {
    HTTP_OK = 200,
    HTTP_PARTIAL = 206,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_SERVER_ERROR = 500,
    HTTP_UNAVAILABLE = 503
};

struct hub_client {
    CURL *curl;
    const char *repo, *revision;
    char endpoint[HUB_PATH_MAX];      /* no slash at the end */
    char origin[HUB_PATH_MAX];        /* its scheme, host and port, and a slash */
    struct curl_slist *authorization; /* NULL without a token */
    bool token_is_saved;              /* or was, until the hub refused it */
    bool answered;                    /* until then, a failure to connect means that there is no network */
};

/* The status and the headers of one response. */
typedef struct {
    uint64_t status, length, linked_size, range_start;
    char etag[MAX_HEADER], linked_etag[MAX_HEADER];
} response;

/* One request, through all of its attempts and redirects. */
typedef struct {
    hub_client *client;
    hub_receiver *receive; /* NULL asks for the headers alone */
    void *context;
    uint64_t position, size; /* of the next byte, and of the whole body. One of UNKNOWN size is never resumed. */
    bool at_hub;             /* the latest response came from the endpoint's own origin */
    bool in_body, rejected;  /* the latest response's body has begun; we cut it off */
    response response;
    ls_error *err;
} request;

typedef enum { SUCCEEDED, WORTH_RETRYING, FAILED } outcome;

/* Set-up */

static bool is_https(const char *url) { return hub_starts_with(url, "https://"); }

static uint64_t parse_number(const char *text) {
    return text && isdigit((unsigned char)*text) ? strtoull(text, NULL, 10) : UNKNOWN;
}

static bool read_endpoint(hub_client *client, ls_error *err) {
    const char *url = client->endpoint;
    if (!hub_endpoint(client->endpoint, err)) return false;
    const char *host = strstr(url, "//") + 2;
    return hub_path(client->origin, err, "%.*s/", (int)(host + strcspn(host, "/") - url), url);
}

static bool read_token(hub_client *client, ls_error *err) {
    hub_token token;
    if (!hub_find_token(client->endpoint, &token, err)) return false;
    if (!*token.text) return true;
    char header[sizeof "Authorization: Bearer " + sizeof token.text];
    snprintf(header, sizeof header, "Authorization: Bearer %s", token.text);
    client->token_is_saved = token.is_saved;
    client->authorization = curl_slist_append(NULL, header);
    return client->authorization || hub_fail(err, HUB_NO_MEMORY);
}

/* The libcurl inside a wheel knows only where Debian keeps its certificates. These are Red Hat's and SUSE's places. */
static const char *other_systems_bundle(void) {
    static const char *const bundles[] = {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"};
    if (access("/etc/ssl/certs/ca-certificates.crt", F_OK) == 0) return NULL;
    for (size_t i = 0; i < sizeof bundles / sizeof *bundles; i++)
        if (access(bundles[i], F_OK) == 0) return bundles[i];
    return NULL;
}

static void set_connection_options(CURL *curl) {
    uint64_t stall_seconds = parse_number(hub_setting("HF_HUB_DOWNLOAD_TIMEOUT"));
    if (stall_seconds == 0 || stall_seconds > INT32_MAX) stall_seconds = DEFAULT_STALL_SECONDS;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep/" LS_VERSION);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L); /* a proxy's answer is not the hub's */
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)stall_seconds);

    /* The curl program reads these variables, but the library does not. */
    const char *bundle = hub_setting("CURL_CA_BUNDLE"), *folder = hub_setting("SSL_CERT_DIR");
    if (!bundle) bundle = hub_setting("SSL_CERT_FILE");
    if (!bundle) bundle = other_systems_bundle();
    if (bundle) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    if (folder) curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
}

static void start_library(void) { curl_global_init(CURL_GLOBAL_DEFAULT); }

static bool start_curl(hub_client *client, ls_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    client->curl = curl_easy_init();
    if (!client->curl) return hub_fail(err, "libcurl did not start; download the model another way and pass its path");
    set_connection_options(client->curl);
    return true;
}

hub_client *hub_client_open(const hub_name *name, ls_error *err) {
    hub_client *client = calloc(1, sizeof *client);
    if (!client) {
        hub_set_error(err, HUB_NO_MEMORY);
        return NULL;
    }
    client->repo = name->repo;
    client->revision = name->revision;
    if (read_endpoint(client, err) && read_token(client, err) && start_curl(client, err)) return client;
    hub_client_close(client);
    return NULL;
}

void hub_client_close(hub_client *client) {
    if (!client) return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
    free(client);
}

/* One exchange */

static bool is_success(uint64_t status) { return status == HTTP_OK || status == HTTP_PARTIAL; }

static void copy_unquoted(char out[MAX_HEADER], const char *value) {
    if (*value == '"') value++;
    snprintf(out, MAX_HEADER, "%.*s", (int)strcspn(value, "\"\r\n"), value);
}

static size_t on_header(char *data, size_t one, size_t size, void *context) {
    response *r = &((request *)context)->response;
    char name[MAX_HEADER];
    snprintf(name, sizeof name, "%.*s", (int)size, data);
    char *separator = strpbrk(name, ": ");
    if (!separator) return one * size;
    *separator = '\0';
    const char *value = separator + 1 + strspn(separator + 1, " \t");

    if (hub_starts_with(name, "HTTP/")) r->status = parse_number(value);
    if (strcasecmp(name, "Content-Length") == 0) r->length = parse_number(value);
    if (strcasecmp(name, "Content-Range") == 0) r->range_start = parse_number(strpbrk(value, "0123456789"));
    if (strcasecmp(name, "ETag") == 0) copy_unquoted(r->etag, value);
    if (strcasecmp(name, "X-Linked-Size") == 0) r->linked_size = parse_number(value);
    if (strcasecmp(name, "X-Linked-Etag") == 0) copy_unquoted(r->linked_etag, value);
    return one * size;
}

static bool deliver(request *q, const char *data, size_t size) {
    const bool first = !q->in_body;
    q->in_body = true;
    if (first && q->response.status == HTTP_OK) q->position = 0; /* a server is free to ignore Range */
    const bool misplaced = first && q->response.status == HTTP_PARTIAL && q->response.range_start != q->position;
    if (misplaced || size > q->size - q->position)
        return hub_fail(q->err, "hf:%s: the server sent bytes that were not asked for; check HF_ENDPOINT and any proxy",
                        q->client->repo);
    if (!q->receive(q->context, q->position, data, size, q->err)) return false;
    q->position += size;
    return true;
}

static size_t on_body(char *data, size_t one, size_t size, void *context) {
    request *q = context;
    q->rejected = is_success(q->response.status) && !deliver(q, data, size);
    return q->rejected ? 0 : one * size;
}

static CURLcode exchange(request *q, const char *url) {
    CURL *curl = q->client->curl;
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", q->position);
    q->at_hub = hub_starts_with(url, q->client->origin);
    q->response = (response){.length = UNKNOWN, .linked_size = UNKNOWN, .range_start = UNKNOWN};
    q->in_body = false;

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, q->receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_RANGE, q->position > 0 ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, q->at_hub ? q->client->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, q);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, q);
    const CURLcode code = curl_easy_perform(curl);
    if (q->response.status != 0) q->client->answered = true;
    return code;
}

/* Failures */

static outcome explain_broken(const request *q, CURLcode code) {
    const hub_client *client = q->client;
    const char *cause = curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
        hub_set_error(q->err,
                      "hf:%s: cannot check the server's certificate (%s); install ca-certificates, or name a "
                      "bundle in CURL_CA_BUNDLE",
                      client->repo, cause);
        return FAILED;
    }
    if (client->answered) {
        hub_set_error(q->err, "hf:%s: the download broke off (%s); run the command again to resume", client->repo,
                      cause);
        return WORTH_RETRYING;
    }
    hub_set_error(q->err,
                  "hf:%s cannot be downloaded, as there is no network connection to %s (%s); connect, or try "
                  "`" HUB_OFFLINE_COMMAND "`, which needs no download",
                  client->repo, client->endpoint, cause);
    const bool dropped = code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR;
    return dropped ? WORTH_RETRYING : FAILED;
}

static outcome explain_status(const request *q) {
    const char *repo = q->client->repo, *hub = q->client->endpoint;
    const uint64_t status = q->response.status;
    if (q->at_hub && status == HTTP_UNAUTHORIZED && q->client->token_is_saved)
        hub_set_error(q->err,
                      "hf:%s does not exist, or the token that `hf auth login` saved is refused (HTTP 401); check "
                      "the name, or log in again",
                      repo);
    else if (q->at_hub && status == HTTP_UNAUTHORIZED && !q->client->authorization)
        hub_set_error(q->err,
                      "hf:%s does not exist, or is private or gated (HTTP 401); check the name, or set "
                      "HF_TOKEN to a token from %s/settings/tokens",
                      repo, hub);
    else if (q->at_hub && status == HTTP_UNAUTHORIZED)
        hub_set_error(q->err,
                      "hf:%s: the hub refused HF_TOKEN (HTTP 401); check the name, and the token at "
                      "%s/settings/tokens",
                      repo, hub);
    else if (q->at_hub && status == HTTP_FORBIDDEN)
        hub_set_error(q->err,
                      "hf:%s: access is denied (HTTP 403); accept the model's terms at %s/%s, and set HF_TOKEN "
                      "to a token of that account",
                      repo, hub, repo);
    else if (q->at_hub && status == HTTP_NOT_FOUND && strcmp(q->client->revision, HUB_MAIN) != 0)
        hub_set_error(q->err, "hf:%s was not found at %s with the revision '%.100s' (HTTP 404); check both names", repo,
                      hub, q->client->revision);
    else if (q->at_hub && status == HTTP_NOT_FOUND)
        hub_set_error(q->err,
                      "hf:%s was not found at %s (HTTP 404); check the name, and if the model is private, "
                      "HF_TOKEN",
                      repo, hub);
    else
        hub_set_error(q->err, "hf:%s: the server answered HTTP %" PRIu64 "; try again later", repo, status);
    return status == HTTP_TOO_MANY_REQUESTS || status >= HTTP_SERVER_ERROR ? WORTH_RETRYING : FAILED;
}

/* One request */

static outcome judge(const request *q) {
    if (!is_success(q->response.status)) return explain_status(q);
    /* Without a Content-Length, libcurl takes a dropped connection for the end of the body. */
    if (q->size != UNKNOWN && q->position < q->size) return explain_broken(q, CURLE_PARTIAL_FILE);
    return SUCCEEDED;
}

/* Redirects are followed here, not by libcurl, so that each hop decides afresh whether it is given the token. */
static outcome attempt(request *q, const char *url) {
    for (int hops = 0; hops <= MAX_REDIRECTS; hops++) {
        const CURLcode code = exchange(q, url);
        if (q->rejected) return FAILED;
        if (code != CURLE_OK) return explain_broken(q, code);
        char *location = NULL; /* libcurl's own, valid until the next exchange has copied it */
        curl_easy_getinfo(q->client->curl, CURLINFO_REDIRECT_URL, &location);
        if (!location) return judge(q);
        url = location;
        if (!q->receive && q->response.linked_size != UNKNOWN) return SUCCEEDED; /* it describes the file it leads to */
        if (is_https(q->client->endpoint) ? !is_https(url) : !hub_is_web_url(url)) break;
    }
    hub_set_error(q->err, "hf:%s: the server's redirects are endless or unsafe; check HF_ENDPOINT and any proxy",
                  q->client->repo);
    return FAILED;
}

static bool append_escaped(char url[HUB_PATH_MAX], const char *text, const char *kept, ls_error *err) {
    char escaped[4 * HUB_PATH_MAX], *end = stpcpy(escaped, url);
    for (const unsigned char *c = (const unsigned char *)text; *c && end + sizeof "%FF" < escaped + sizeof escaped; c++)
        end += snprintf(end, sizeof "%FF", (*c < 0x80 && isalnum(*c)) || strchr(kept, *c) ? "%c" : "%%%02X", *c);
    return hub_path(url, err, "%s", escaped);
}

/* Waits for as long as the latest response asks, if that is not too long. */
static bool obey_retry_after(const request *q) {
    const uint64_t status = q->response.status;
    curl_off_t seconds = 0;
    if (status == HTTP_TOO_MANY_REQUESTS || status == HTTP_UNAVAILABLE)
        curl_easy_getinfo(q->client->curl, CURLINFO_RETRY_AFTER, &seconds);
    if (seconds <= 0) return true;
    if (seconds > LONGEST_WAIT_SECONDS)
        return hub_fail(q->err, "hf:%s: the server asks for a wait of %lld s (HTTP %" PRIu64 "); try again after that",
                        q->client->repo, (long long)seconds, status);
    fprintf(stderr, "waiting %lld s, as the server asks (HTTP %" PRIu64 ")\n", (long long)seconds, status);
    for (unsigned left = (unsigned)seconds; left > 0;) left = sleep(left);
    return true;
}

/* A login that has expired must not keep anyone from a public model. */
static bool drop_refused_token(const request *q) {
    hub_client *client = q->client;
    if (!q->at_hub || q->response.status != HTTP_UNAUTHORIZED || !client->token_is_saved || !client->authorization)
        return false;
    curl_slist_free_all(client->authorization);
    client->authorization = NULL;
    return true;
}

/* `step` follows the route, with even its slashes escaped. */
static bool perform(request *q, const char *route, const char *step) {
    char url[HUB_PATH_MAX];
    if (!hub_path(url, q->err, "%s/", q->client->endpoint) || !append_escaped(url, route, "/-._~", q->err) ||
        !append_escaped(url, step, "-._~", q->err))
        return false;
    uint64_t furthest = q->position;
    for (unsigned failures = 0;;) {
        const outcome result = attempt(q, url);
        if (drop_refused_token(q)) continue;
        if (result != WORTH_RETRYING) return result == SUCCEEDED;
        if (q->position == q->size) return true;
        if (q->size == UNKNOWN) q->position = 0;
        if (q->position > furthest) {
            furthest = q->position;
            failures = 0;
        }
        if (failures + 1 == MAX_ATTEMPTS || !obey_retry_after(q)) return false;
        usleep(FIRST_PAUSE_MICROSECONDS << failures++);
    }
}

bool hub_get_listing(hub_client *client, hub_receiver *receive, void *context, ls_error *err) {
    char route[HUB_PATH_MAX];
    request q = {.client = client, .receive = receive, .context = context, .size = UNKNOWN, .err = err};
    return hub_path(route, err, "api/models/%s/revision/", client->repo) && perform(&q, route, client->revision);
}

bool hub_get_rest(hub_client *client, const char *route, uint64_t offset, uint64_t size, hub_receiver *receive,
                  void *context, ls_error *err) {
    request q = {
        .client = client, .receive = receive, .context = context, .position = offset, .size = size, .err = err};
    return perform(&q, route, "");
}

bool hub_describe(hub_client *client, const char *route, hub_file_facts *facts, ls_error *err) {
    request q = {.client = client, .size = UNKNOWN, .err = err};
    if (!perform(&q, route, "")) return false;
    const response *r = &q.response;
    *facts = (hub_file_facts){.size = r->linked_size != UNKNOWN ? r->linked_size : r->length};
    /* The hub tags a large file with its SHA-256. Another host's tag may look the same and be something else. */
    const char *tag = *r->linked_etag || !q.at_hub ? r->linked_etag : r->etag;
    if (hub_is_hex(tag, SHA256_DIGITS)) memcpy(facts->sha256, tag, sizeof facts->sha256);
    if (facts->size != UNKNOWN) return true;
    return hub_fail(err, "hf:%s: the server gives no size for a file; check HF_ENDPOINT and any proxy", client->repo);
}
