// Copies the spool to the container's own stdout and stderr, for `kubectl logs`. The runtime takes
// output slowly, so each stream has a thread that may block, and that skips ahead when far behind.
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tap.h"

enum { MAX_LAG = 8 << 20, KEPT_TAIL = 64 << 10, FINISH_SECONDS = 2, STACK_SIZE = 256 << 10 };
// Both bursts are well above the 30 MB/s that a runtime takes.
enum { REST_STEPS = 10, BURST_IN_GLANCE = 512 << 10, BURST_IN_STEP = 2 << 20 };
#define GLANCE MILLISECOND
#define REST_STEP (25 * MILLISECOND)

static struct console {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    uint64_t newest_segment, length;
    bool running, finishing;
    // The thread's own.
    int stream, fd, output;
    uint64_t segment, position, skipped;
    bool mid_line;
    char buffer[1 << 16];
} consoles[STREAM_COUNT];

static int spool_folder;

static bool open_segment(struct console *console, uint64_t offset) {
    char name[32];
    segment_name(name, console->stream, offset);
    if (console->fd >= 0) close(console->fd);
    console->fd = openat(spool_folder, name, O_RDONLY | O_CLOEXEC);
    console->segment = offset;
    return console->fd >= 0;
}

static void skip_ahead(struct console *console, uint64_t newest_segment, uint64_t length) {
    uint64_t target = length - newest_segment > KEPT_TAIL ? length - KEPT_TAIL : newest_segment;
    if (target <= console->position || !open_segment(console, newest_segment)) target = length;
    console->skipped += target - console->position;
    console->position = target;
}

static bool show(struct console *console, const char *data, size_t size) {
    int output = console->output;
    if (console->skipped) {
        const char *line_end = memchr(data, '\n', size);
        size_t broken = line_end ? (size_t)(line_end + 1 - data) : 0;
        dprintf(output,
                "%s[jobscribe: the console skipped %" PRIu64 " bytes; `jobscribe logs` has the whole log]\n",
                console->mid_line ? "\n" : "", console->skipped + broken);
        console->skipped = 0;
        console->mid_line = false;
        data += broken;
        size -= broken;
    }
    if (size) console->mid_line = data[size - 1] != '\n';
    return write_all(output, data, size);
}

// Once the console is finishing, it does not wait.
static uint64_t length_after(struct console *console, long pause) {
    pthread_mutex_lock(&console->lock);
    if (!console->finishing) {
        pthread_mutex_unlock(&console->lock);
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        pthread_mutex_lock(&console->lock);
    }
    uint64_t length = console->length;
    pthread_mutex_unlock(&console->lock);
    return length;
}

// In a flood the runtime and the kubelet would take whole cores from the program, to show a few lines more.
// A burst may be the start of one, so the console lets that pass too.
static void give_way(struct console *console, uint64_t length_before_copy, bool flooded) {
    uint64_t length = length_after(console, GLANCE);
    bool bursting = length - length_before_copy >= BURST_IN_GLANCE;
    for (int step = 0; step < REST_STEPS && (flooded || bursting); step++) {
        uint64_t before = length;
        length = length_after(console, REST_STEP);
        bursting = length - before >= BURST_IN_STEP;
    }
}

static bool copy_some(struct console *console, uint64_t newest_segment, uint64_t length) {
    bool flooded = length - console->position > MAX_LAG;
    if (flooded) skip_ahead(console, newest_segment, length);
    uint64_t behind = length - console->position;
    size_t most = behind < sizeof console->buffer ? behind : sizeof console->buffer;
    if (most == 0) return true;
    ssize_t got = pread(console->fd, console->buffer, most, (off_t)(console->position - console->segment));
    if (got > 0) {
        console->position += (uint64_t)got;
        if (!show(console, console->buffer, (size_t)got)) return false;
        if (flooded || got == sizeof console->buffer) give_way(console, length, flooded);
        return true;
    }
    if (console->segment == console->position || !open_segment(console, console->position)) {
        skip_ahead(console, newest_segment, length);
    }
    return true;
}

static bool is_idle(const struct console *console) {
    return console->position == console->length && console->segment >= console->newest_segment;
}

static void *copy_stream(void *argument) {
    struct console *console = argument;
    for (;;) {
        pthread_mutex_lock(&console->lock);
        while (is_idle(console) && !console->finishing) pthread_cond_wait(&console->changed, &console->lock);
        bool finishing = console->finishing;
        uint64_t newest_segment = console->newest_segment, length = console->length;
        pthread_mutex_unlock(&console->lock);
        if (console->position < length) {
            if (!copy_some(console, newest_segment, length)) return NULL;
        } else if (finishing) {
            show(console, "", 0);
            return NULL;
        } else {
            // An open segment keeps its room on the disk, even once it is removed.
            open_segment(console, newest_segment);
        }
    }
}

void console_start(int folder, const int outputs[static STREAM_COUNT]) {
    spool_folder = folder;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        struct console *console = &consoles[stream];
        console->stream = stream;
        console->output = outputs[stream];
        console->fd = -1;
        open_segment(console, 0);
        pthread_mutex_init(&console->lock, NULL);
        pthread_cond_init(&console->changed, NULL);
        console->running = pthread_create(&console->thread, &attributes, copy_stream, console) == 0;
    }
    pthread_attr_destroy(&attributes);
}

void console_publish(int stream, uint64_t segment, uint64_t length) {
    struct console *console = &consoles[stream];
    if (!console->running) return;
    pthread_mutex_lock(&console->lock);
    console->newest_segment = segment;
    console->length = length;
    pthread_mutex_unlock(&console->lock);
    pthread_cond_signal(&console->changed);
}

void console_finish(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += FINISH_SECONDS;
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        struct console *console = &consoles[stream];
        if (!console->running) continue;
        pthread_mutex_lock(&console->lock);
        console->finishing = true;
        pthread_mutex_unlock(&console->lock);
        pthread_cond_signal(&console->changed);
    }
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        if (consoles[stream].running) pthread_timedjoin_np(consoles[stream].thread, NULL, &deadline);
    }
}
