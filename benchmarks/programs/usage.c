// Runs a command, and writes its CPU seconds and peak resident KiB to a file.
// A child's peak starts at its parent's size, so the parent has to be as small as this.
#include <err.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static double seconds(struct timeval time) { return (double)time.tv_sec + (double)time.tv_usec / 1e6; }

int main(int argc, char **argv) {
    if (argc < 3) errx(2, "usage: usage FILE COMMAND...");
    pid_t child = fork();
    if (child == 0) {
        execvp(argv[2], argv + 2);
        err(127, "%s", argv[2]);
    }
    int status;
    struct rusage used;
    FILE *file = fopen(argv[1], "w");
    if (!file || child < 0 || wait4(child, &status, 0, &used) < 0) err(1, "%s", argv[2]);
    fprintf(file, "%f %ld\n", seconds(used.ru_utime) + seconds(used.ru_stime), used.ru_maxrss);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
