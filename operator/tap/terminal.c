// A terminal for the program's stdout, and a thread that passes what is written to it on to the pipe.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "tap.h"

static int near_end = -1, pipe_end;
static _Atomic bool relaying;

// The pipe closes only after the terminal has, so its end still says that the program's writers have gone.
static void *relay(void *unused) {
    static char buffer[1 << 16];
    for (ssize_t got; (got = read(near_end, buffer, sizeof buffer)) > 0 || (got < 0 && errno == EINTR);) {
        if (got > 0 && !write_all(pipe_end, buffer, (size_t)got)) break;
    }
    relaying = false;
    close(pipe_end);
    return unused;
}

// Returns what the program should write to: the terminal, or `pipe` itself if none is to be had.
int terminal_before(int pipe) {
    near_end = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    const char *name = near_end >= 0 && unlockpt(near_end) == 0 ? ptsname(near_end) : NULL;
    int far_end = name ? open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC) : -1;
    struct termios modes;
    pthread_t thread;
    if (far_end < 0 || tcgetattr(far_end, &modes) < 0) return pipe;
    // No byte is changed on the way.
    cfmakeraw(&modes);
    pipe_end = pipe;
    relaying = tcsetattr(far_end, TCSANOW, &modes) == 0;
    if (relaying && pthread_create(&thread, NULL, relay, NULL) == 0) return far_end;
    relaying = false;
    return pipe;
}

bool terminal_is_open(void) { return relaying; }
