// The program under test: prints FILE, REPEATS times over, and leaves in TIMES when it wrote.
//
// PACE is "blocks" (as cat does), "lines" (one write for each), or a number of lines a second. TIMES gets
// 64-bit CLOCK_MONOTONIC nanoseconds: before the first write, or before each paced one; then after the last.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK = 128 << 10, SECOND = 1000000000 };

static int64_t note_time(FILE *times) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t ns = (int64_t)now.tv_sec * SECOND + now.tv_nsec;
    fwrite(&ns, sizeof ns, 1, times);
    return ns;
}

static void print(const char *at, const char *end) {
    while (at < end) {
        ssize_t written = write(STDOUT_FILENO, at, (size_t)(end - at));
        if (written < 0) err(1, "write");
        at += written;
    }
}

int main(int argc, char **argv) {
    if (argc != 5) errx(2, "usage: printer FILE REPEATS PACE TIMES");
    int fd = open(argv[1], O_RDONLY);
    off_t size = lseek(fd, 0, SEEK_END);
    const char *text = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
    FILE *times = fopen(argv[4], "w");
    if (text == MAP_FAILED || !times) err(1, "%s or %s", argv[1], argv[4]);
    const char *end = text + size;
    int by_line = strcmp(argv[3], "blocks") != 0, rate = atoi(argv[3]);

    int64_t began = note_time(times), writes = 0;
    for (long repeats = atol(argv[2]); repeats > 0; repeats--) {
        for (const char *at = text, *next; at < end; at = next, writes++) {
            next = by_line ? (const char *)rawmemchr(at, '\n') + 1 : end - at > BLOCK ? at + BLOCK : end;
            if (rate && writes) {
                int64_t due = began + writes * SECOND / rate;
                clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){due / SECOND, due % SECOND}, NULL);
                note_time(times);
            }
            print(at, next);
        }
    }
    note_time(times);
    return fclose(times) != 0;
}
