/* One line of a file in OpenAI's batch format, on its way to its line of the results. Its body is read and answered by
 * the same protocols as a request over HTTP. */
#ifndef SERVER_BATCH_H
#define SERVER_BATCH_H

#include "server/protocol.h"

enum { MAX_BATCH_LINE = 16 << 20 };

/* What the lines of one file share. */
typedef struct {
    const model_settings *settings;
    worker *worker;
    uint64_t seed;      /* a request with none gets one made of this and its custom_id */
    uint64_t origin;    /* of all that the results depend on besides their lines */
    json_t *custom_ids; /* those seen so far, with their lines */
} batch_file;

batch_file batch_file_of(const model_settings *settings, worker *runner, uint64_t seed);
void batch_file_release(batch_file *file);

/* Starts zeroed, and stays where it is. */
typedef struct {
    uint64_t id; /* of its text, its number and the file's origin */
    json_t *object;
    const protocol *protocol; /* NULL if the line itself is at fault, and not its body */
    problem problem;
    request request;
    answer *answer;
    job *job;
    buffer body, events;
} batch_line;

/* Every line of a file is read, in order. One that needs a result is then submitted. Either may give it a problem. */
void batch_line_read(batch_line *line, batch_file *file, string_view text, size_t number);
void batch_line_submit(batch_line *line, const batch_file *file, string_view text);

/* How its result begins. Any other line's begins otherwise, and so does its own with another model or seed. */
void batch_line_put_head(buffer *out, const batch_line *line);

/* The size of its result, in plain replies. */
size_t batch_line_weight(const batch_line *line);

/* Waits up to a tenth of a second, and returns whether it has ended. After that, this appends its result. */
bool batch_line_wait(batch_line *line);
void batch_line_put_result(buffer *out, batch_line *line);

void batch_line_release(batch_line *line);

#endif
