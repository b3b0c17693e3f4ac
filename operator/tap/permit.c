// A StatefulSet restarts every container that exits, so the tap starts nothing without a permit.
// The request and the answer are files, so either side may crash at any moment.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "tap.h"

enum { EXIT_RECORD_SIZE = 512 };

static int make_pipe(int folder, const char *name, int access) {
    if (mkfifoat(folder, name, 0666) < 0) die("cannot make the pipe %s in the spool", name);
    int fd = openat(folder, name, access | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) die("cannot open the pipe %s in the spool", name);
    return fd;
}

// Its room is taken now, so that the exit can be recorded on a disk that has since filled up.
static void reserve_exit_record(int folder) {
    char blank[EXIT_RECORD_SIZE];
    memset(blank, ' ', sizeof blank);
    int fd = openat(folder, "exit", O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0 || !write_all(fd, blank, sizeof blank)) die("cannot write to the spool");
    close(fd);
}

void ring_doorbell(int spool) {
    // With no sidecar yet there is no need: it looks through the spool when it starts.
    int doorbell = openat(spool, "doorbell", O_WRONLY | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW);
    if (doorbell < 0) return;
    poke(doorbell);
    close(doorbell);
}

struct start begin_start(const struct options *options) {
    int spool = open(options->spool, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (spool < 0) die("cannot open the spool %s", options->spool);
    char draft[96];
    snprintf(draft, sizeof draft, ".%.32s.%016" PRIx64, options->slot, (uint64_t)clock_ns(CLOCK_REALTIME));
    if (mkdirat(spool, draft, 0777) < 0) die("cannot make a folder in the spool %s", options->spool);
    struct start start = {.folder = openat(spool, draft, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    start.pipes[STDOUT] = make_pipe(start.folder, "stdout", O_RDONLY);
    start.pipes[STDERR] = make_pipe(start.folder, "stderr", O_RDONLY);
    start.wake = make_pipe(start.folder, "wake", O_RDWR);
    start.reply = make_pipe(start.folder, "reply", O_RDWR);
    reserve_exit_record(start.folder);
    // The sidecar sees the folder only when it is complete.
    if (renameat(spool, draft, spool, draft + 1) < 0) die("cannot rename %s in the spool", draft);
    ring_doorbell(spool);
    close(spool);
    return start;
}

// The permit is a list of NUL-terminated strings: a placeholder, its value, and so on.
static char **split_permit(char *text, size_t size) {
    char **strings = calloc(size + 2, sizeof *strings);
    if (!strings) die("cannot read the permit");
    size_t count = 0;
    for (size_t at = 0; at < size; at += strlen(text + at) + 1) strings[count++] = text + at;
    strings[count - count % 2] = NULL;
    if (count < 2) free(text);
    return strings;
}

// Tells whoever reads `kubectl logs` why nothing runs.
static void show_notice(int folder) {
    static char *shown;
    size_t size;
    char *notice = read_file(folder, "notice", &size);
    if (!notice) return;
    if (!shown || strcmp(notice, shown) != 0) write_all(STDERR_FILENO, notice, size);
    free(shown);
    shown = notice;
}

// Returns the permit's substitutions. A worker that may not run again idles here until it is stopped.
char **await_permit(const struct start *start, int signals) {
    for (;;) {
        size_t size;
        char *permit = read_file(start->folder, "permit", &size);
        if (permit) return split_permit(permit, size);
        show_notice(start->folder);
        struct pollfd events[] = {{.fd = start->reply, .events = POLLIN}, {.fd = signals, .events = POLLIN}};
        poll(events, 2, -1);
        char pokes[256];
        while (read(start->reply, pokes, sizeof pokes) > 0) continue;
        struct signalfd_siginfo info;
        while (read(signals, &info, sizeof info) == sizeof info) {
            int number = (int)info.ssi_signo;
            if (number != SIGCHLD && number != SIGPIPE && number != SIGCONT) return NULL;
        }
    }
}
