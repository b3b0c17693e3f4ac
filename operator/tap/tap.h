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

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)

struct options {
    const char *spool, *slot;
    int64_t spool_size, max_stall, grace, sample_interval;
    bool console, stop_hook;
    pid_t parent;
    char **command;
    int console_outputs[STREAM_COUNT];
    const char *mpi, *mpi_keys, *mpi_host;
    // Whether the program is a rank, and whether its stdout is to be a terminal.
    bool rank, terminal;
};

// One start of the tap: its folder in the spool, and the pipes in it.
struct start {
    int folder;
    int pipes[STREAM_COUNT];
    int wake;   // the tap writes a byte when there is news; its closing says that the tap has died
    int reply;  // the sidecar writes a byte when it has answered, or freed room
};

// main.c
struct options parse_options(int argc, char **argv);
int catch_signals(void);
void restore_umask(void);
void restore_inherited_state(void);

// supervise.c
int supervise(const struct options *options, const struct start *start, char **substitutions, int signals);
int fatal_signal(void);

// util.c
char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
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
_Noreturn void become_program(char **command);
pid_t start_program(const struct options *options, char **substitutions, const struct start *start,
                    bool *started);
void kill_children(void);
int exit_code_of(int status);

// variables.c
void add_to_variable(const char *name, const char *addition);
void add_to_variables(char **substitutions);

// spool.c
enum drain { DRAIN_EMPTY, DRAIN_MORE, DRAIN_FULL };
void spool_open(const struct options *options, const struct start *start);
enum drain spool_drain(int stream, bool past_limit);
bool spool_pipe_is_large(int stream);
void spool_shorten_stall(int64_t longest);
uint64_t spool_length(int stream);
int64_t spool_stalled_ns(void);
void segment_name(char name[static 32], int series, uint64_t offset);

// console.c
void console_start(int folder, const int outputs[static STREAM_COUNT]);
void console_publish(int stream, uint64_t segment, uint64_t length);
void console_finish(void);

// sampler.c
void sampler_start(const struct start *start, int64_t interval);
void sampler_note_printed(uint64_t bytes);
void sampler_finish(void);

// terminal.c
int terminal_before(int pipe);
int terminal_to_watch(void);
bool terminal_pass_on(void);

// grace.c
int run_stop_hook(const struct options *options);
void forget_stop_hook(const struct options *options);
int64_t grace_left(const struct options *options);

// hooks.c
int install_self(const char *target);
int mark_leaving(const char *spool);

#endif
