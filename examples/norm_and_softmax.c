/* Runs an RMS norm and a softmax on every device present, and shows that the bits agree. */
#include <lockstep/kernels.h>

#include <inttypes.h>
#include <stdio.h>

enum { ROWS = 4, COLUMNS = 1000, COUNT = ROWS * COLUMNS, MOST_DEVICES = 16 };

/* An engine would point the view at its own memory, and the queue at its own stream. */
static ls_status transform(const ls_queue *queue, float *values, ls_error *err) {
    ls_view x = ls_view_of(NULL, LS_F32, ROWS, COLUMNS);
    ls_status status = ls_buffer_allocate(queue->device, COUNT * sizeof *values, &x.buffer, err);
    if (status == LS_OK) status = ls_upload(queue, x.buffer, values, COUNT * sizeof *values, err);
    if (status == LS_OK) status = ls_rms_norm(queue, &x, &x, NULL, NULL, 1e-5F, err);
    if (status == LS_OK) status = ls_softmax(queue, &x, &x, 1, err);
    if (status == LS_OK) status = ls_download(queue, values, x.buffer, COUNT * sizeof *values, err);
    ls_buffer_free(queue->device, x.buffer);
    return status;
}

int main(void) {
    ls_device_info devices[MOST_DEVICES];
    const size_t count = ls_device_list(devices, MOST_DEVICES);
    uint64_t digests[MOST_DEVICES];
    for (size_t d = 0; d < count && d < MOST_DEVICES; d++) {
        float values[COUNT];
        for (int i = 0; i < COUNT; i++) values[i] = (float)(i * 37 % 101) / 7;

        ls_queue queue = {0};
        ls_error err;
        ls_status status = ls_device_open(devices[d].name, 0, &queue.device, &err);
        if (status == LS_OK) status = transform(&queue, values, &err);
        ls_device_close(queue.device);
        if (status != LS_OK) {
            fprintf(stderr, "%s\n", err.message);
            return 1;
        }
        digests[d] = ls_digest(0, values, COUNT);
        printf("%-14s %016" PRIx64 "\n", devices[d].name, digests[d]);
        if (digests[d] != digests[0]) return 1;
    }
    return 0;
}
