#include "hub/progress.h"

#include "clock.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { MEGABYTE = 1000 * 1000, SMALLEST_SHOWN = MEGABYTE, BAR_CELLS = 20, NAME_COLUMNS = 22, DEFAULT_COLUMNS = 80 };
static const double redraw_seconds = 0.1;

static double megabytes(uint64_t bytes) { return (double)bytes / MEGABYTE; }

static int terminal_columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : DEFAULT_COLUMNS;
}

static void draw(const hub_progress *progress) {
    char cells[BAR_CELLS + 1] = "", line[160];
    for (uint64_t i = 0; i < BAR_CELLS; i++) cells[i] = i < progress->done * BAR_CELLS / progress->total ? '#' : '-';
    const double seconds = seconds_now() - progress->started;
    const double rate = seconds > 0 ? megabytes(progress->done - progress->first) / seconds : 0;
    snprintf(line, sizeof line, "%-*.*s [%s] %.1f/%.1f MB  %.1f MB/s", NAME_COLUMNS, NAME_COLUMNS, progress->name,
             cells, megabytes(progress->done), megabytes(progress->total), rate);
    /* A line that wraps cannot be drawn over. */
    fprintf(stderr, "\r%.*s\033[K", terminal_columns() - 1, line);
}

hub_progress hub_progress_start(const char *name, uint64_t done, uint64_t total) {
    hub_progress progress = {.name = name, .first = done, .done = done, .total = total, .started = seconds_now()};
    if (total < SMALLEST_SHOWN) return progress;
    progress.bar = isatty(STDERR_FILENO);
    if (progress.bar)
        draw(&progress);
    else if (done > 0)
        fprintf(stderr, "resuming %s (%.1f of %.1f MB)\n", name, megabytes(done), megabytes(total));
    else
        fprintf(stderr, "downloading %s (%.1f MB)\n", name, megabytes(total));
    return progress;
}

void hub_progress_update(hub_progress *progress, uint64_t done) {
    if (done < progress->done) progress->first = 0; /* the server made us start again */
    progress->done = done;
    if (!progress->bar || seconds_now() - progress->drawn < redraw_seconds) return;
    progress->drawn = seconds_now();
    draw(progress);
}

void hub_progress_end(const hub_progress *progress) {
    if (!progress->bar) return;
    draw(progress);
    fputc('\n', stderr);
}
