// The tap stands in front of the user's command. docs/architecture.md describes the folder that it
// shares with the sidecar; jobscribe/spool/start.py is the other side of the names below.
#ifndef TAP_H
#define TAP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/time.h>
#include <sys/types.h>

enum { STDOUT, STDERR, MARKS, SERIES_COUNT, STREAM_COUNT = MARKS };
enum { TAP_FAILED = 125, NOT_EXECUTABLE = 126, NOT_FOUND = 127 };

#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)

struct options {
    const char *spool, *slot;
    int64_t spool_size, max_stall, grace, sample_interval;
    bool console;
    pid_t parent;
    char **command;
};

// One start of the tap: its folder in the spool, and the pipes in it.
struct start {
    int folder;
    int pipes[STREAM_COUNT];
    int wake;   // the tap writes a byte when there is news; its closing says that the tap has died
    int reply;  // the sidecar writes a byte when it has answered, or freed room
};

// main.c
void restore_inherited_state(void);

// supervise.c
int supervise(const struct options *options, const struct start *start, char **substitutions, int signals);

// util.c
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
int64_t clock_ns(clockid_t clock);
int64_t microseconds(struct timeval time);
bool write_all(int fd, const void *data, size_t size);
char *read_file(int folder, const char *name, size_t *size);
void poke(int fd);

// permit.c
void ring_doorbell(int spool);
struct start begin_start(const struct options *options);
char **await_permit(const struct start *start, int signals);

// program.c
pid_t start_program(char **command, char **substitutions, const struct start *start, bool *started);
_Noreturn void become_program(char **command);
void kill_children(void);

// variables.c
void add_to_variable(const char *name, const char *addition);
void add_to_variables(char **substitutions);

// spool.c
enum drain { DRAIN_EMPTY, DRAIN_MORE, DRAIN_FULL };
void spool_open(const struct options *options, const struct start *start);
enum drain spool_drain(int stream, bool past_limit);
void spool_shorten_stall(int64_t longest);
uint64_t spool_length(int stream);
int64_t spool_stalled_ns(void);
void segment_name(char name[static 32], int series, uint64_t offset);

// console.c
void console_start(int folder);
void console_publish(int stream, uint64_t segment, uint64_t length);
void console_finish(void);

// sampler.c
void sampler_start(const struct start *start, int64_t interval);
void sampler_note_printed(uint64_t bytes);
void sampler_finish(void);

// hooks.c
int install_self(const char *target);
int mark_leaving(const char *spool);

#endif
