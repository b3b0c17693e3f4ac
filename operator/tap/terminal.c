// A terminal for the program's stdout. The tap passes what is written to it on to the stream's pipe.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "tap.h"

enum { READS_IN_A_TURN = 64 };

static int near_end = -1, pipe_end = -1;

// Returns what the program should write to: the terminal, or `pipe` itself if none is to be had.
int terminal_before(int pipe) {
    near_end = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    const char *name = near_end >= 0 && unlockpt(near_end) == 0 ? ptsname(near_end) : NULL;
    int far_end = name ? open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC) : -1;
    struct termios modes;
    if (far_end < 0 || tcgetattr(far_end, &modes) < 0) return pipe;
    // No byte is changed on the way.
    cfmakeraw(&modes);
    if (tcsetattr(far_end, TCSANOW, &modes) < 0 || fcntl(pipe, F_SETFL, O_NONBLOCK) < 0) return pipe;
    pipe_end = pipe;
    return far_end;
}

// -1 if there is none, or its writers have all gone.
int terminal_to_watch(void) { return pipe_end < 0 ? -1 : near_end; }

// Never waits. Returns whether it left something for another call.
bool terminal_pass_on(void) {
    static char buffer[4096];
    static ssize_t size, passed;
    for (int reads = 0; pipe_end >= 0 && reads < READS_IN_A_TURN; reads++) {
        if (passed < size) {
            ssize_t written = write(pipe_end, buffer + passed, (size_t)(size - passed));
            if (written > 0) passed += written;
            if (passed < size) return true;
        }
        passed = 0;
        if ((size = read(near_end, buffer, sizeof buffer)) > 0) continue;
        if (size < 0 && errno == EAGAIN) return false;
        // So the pipe's end still says that the program's writers have gone.
        close(pipe_end);
        pipe_end = -1;
    }
    return pipe_end >= 0;
}
