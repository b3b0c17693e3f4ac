// One loop passes signals on, reaps every child and drains the pipes, until the program has gone.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "mpi.h"

enum { SIGNALS = STREAM_COUNT, REPLY, TERMINAL, SOURCE_COUNT };
enum { RETRY_MS = 50, HURRIED_ROUNDS = 16, SMALL_ROUND = 16 << 10, LARGE_ROUND = 512 << 10 };
// After the program's exit, a `tee` or a pipeline behind it gets this long to pass on the last lines.
#define LINGER SECOND
#define KILL_WAIT SECOND
#define NAP (MILLISECOND / 2)

static const struct options *options;
static const struct start *start;
static int poller, flooded = -1;
static struct {
    pid_t pid;
    int status;
    bool started, exited, stop_requested;
    int64_t kill_time, end_time;
} program;
static bool has_children = true, waiting[STREAM_COUNT], hung_up[STREAM_COUNT], spool_full;
static bool told_to_stop, told_to_kill;

static void watch(int fd, int source) {
    // Edge-triggered, so that the pipes are reported in the order in which they were written to.
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u32 = (uint32_t)source};
    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) < 0) die("cannot watch a pipe");
}

static void reap(void) {
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        if (pid != program.pid) continue;
        program.status = status;
        program.exited = true;
        program.end_time = clock_ns(CLOCK_REALTIME);
    }
    has_children = pid == 0;
}

// An image's STOPSIGNAL may be INT or QUIT. The runtime sends it from outside the container, as pid 0.
static bool asks_to_stop(const struct signalfd_siginfo *info) {
    bool from_runtime = info->ssi_pid == 0 && info->ssi_code == SI_USER;
    int number = (int)info->ssi_signo;
    return number == SIGTERM || (from_runtime && (number == SIGINT || number == SIGQUIT));
}

// A local run has no container whose end would take the program's children, so the tap must live to do it.
static bool asks_to_kill(const struct signalfd_siginfo *info) {
    return options->parent && info->ssi_pid == (uint32_t)options->parent && info->ssi_signo == SIGQUIT;
}

static bool runs_mpirun(void) { return options->mpi && !options->rank; }

static void take_signals(int signals) {
    struct signalfd_siginfo info;
    while (read(signals, &info, sizeof info) == sizeof info) {
        // An exit that came first must not be taken for an answer to the signal.
        reap();
        bool stop = asks_to_stop(&info) || asks_to_kill(&info);
        told_to_stop |= stop;
        told_to_kill |= asks_to_kill(&info);
        if (program.exited || info.ssi_signo == SIGCHLD || info.ssi_pid == (uint32_t)getpid()) continue;
        if (stop && !program.stop_requested) {
            program.stop_requested = true;
            program.kill_time = clock_ns(CLOCK_MONOTONIC) + grace_left(options);
            // A script around mpirun would not pass the signal on.
            if (runs_mpirun() && !asks_to_kill(&info)) signal_ranks(SIGTERM);
        }
        bool from_mpirun = options->rank && info.ssi_pid == (uint32_t)options->parent;
        if (stop && from_mpirun) record_reason(start, STOPPED_BY_MPIRUN);
        // Open MPI signals a rank's whole group.
        pid_t target = options->rank ? -program.pid : program.pid;
        kill(target, asks_to_kill(&info) ? SIGKILL : (int)info.ssi_signo);
    }
}

static void drain(int stream, bool past_limit) {
    // A terminal reports its bytes late, so a last line could land inside the error that follows it.
    if (stream == STDERR && terminal_to_watch() >= 0) drain(STDOUT, past_limit);
    bool more = stream == STDOUT && terminal_pass_on();
    enum drain result = spool_drain(stream, past_limit);
    waiting[stream] = more || result != DRAIN_EMPTY;
    spool_full |= result == DRAIN_FULL;
}

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = NAP}, NULL); }

// In a flood, even telling epoll of each write costs the program a tenth of its time.
static void nap_unwatched(int stream) {
    epoll_ctl(poller, EPOLL_CTL_DEL, start->pipes[stream], NULL);
    nap();
    watch(start->pipes[stream], stream);
    flooded = stream;
}

// Waking for each short write would cost the program time, so a stream of them is taken in batches.
static void nap_if_hurried(uint64_t moved, uint64_t on_stdout) {
    static int64_t last_round;
    static int hurried;
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    if (now - last_round > NAP) hurried = 0;
    if (hurried < HURRIED_ROUNDS) hurried++;
    int stream = on_stdout ? STDOUT : STDERR;
    bool roomy = (on_stdout == 0 || on_stdout == moved) && moved < LARGE_ROUND && spool_pipe_is_large(stream);
    if (hurried == HURRIED_ROUNDS && moved < SMALL_ROUND) {
        nap();
    } else if (hurried == HURRIED_ROUNDS && roomy) {
        nap_unwatched(stream);
    }
    last_round = clock_ns(CLOCK_MONOTONIC);
}

static int timeout_until(int64_t deadline) {
    bool backlog = waiting[STDOUT] || waiting[STDERR];
    if (backlog && !spool_full) return 0;
    if (!deadline) return backlog ? RETRY_MS : -1;
    int64_t left = (deadline - clock_ns(CLOCK_MONOTONIC)) / MILLISECOND + 1;
    return left < 0 ? 0 : left < RETRY_MS ? (int)left : RETRY_MS;
}

static void run_round(int signals, int64_t deadline) {
    struct epoll_event events[SOURCE_COUNT];
    int count = epoll_wait(poller, events, SOURCE_COUNT, timeout_until(deadline));
    uint64_t stdout_before = spool_length(STDOUT), before = stdout_before + spool_length(STDERR);
    bool drained[STREAM_COUNT] = {false};
    spool_full = false;
    // epoll now lists it last, though it was surely written to first.
    if (flooded >= 0) drain(flooded, false);
    flooded = -1;
    for (int i = 0; i < count; i++) {
        int source = (int)events[i].data.u32;
        char pokes[256];
        if (source == SIGNALS) {
            take_signals(signals);
        } else if (source == REPLY) {
            while (read(start->reply, pokes, sizeof pokes) > 0) continue;
        } else if (source == TERMINAL) {
            drain(STDOUT, false);
        } else {
            hung_up[source] = events[i].events & EPOLLHUP;
            drained[source] = true;
            drain(source, false);
        }
    }
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        if (waiting[stream] && !drained[stream]) drain(stream, false);
    }
    uint64_t moved = spool_length(STDOUT) + spool_length(STDERR) - before;
    if (moved == 0) return;
    sampler_note_printed(before + moved);
    poke(start->wake);
    if (!waiting[STDOUT] && !waiting[STDERR]) nap_if_hurried(moved, spool_length(STDOUT) - stdout_before);
}

// The ranks beside mpirun have the same grace period, and their taps must live to record their exits.
static void await_ranks(int signals) {
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    int64_t deadline = (program.kill_time > now ? program.kill_time : now) + RANK_SPARE;
    while (!told_to_kill && clock_ns(CLOCK_MONOTONIC) < deadline && signal_ranks(0)) {
        run_round(signals, deadline);
    }
}

// As when a container ends, whatever the program left behind is killed.
static void end_descendants(int signals) {
    int64_t deadline = clock_ns(CLOCK_MONOTONIC) + LINGER;
    while (has_children && !(hung_up[STDOUT] && hung_up[STDERR]) && clock_ns(CLOCK_MONOTONIC) < deadline) {
        run_round(signals, deadline);
    }
    deadline = clock_ns(CLOCK_MONOTONIC) + KILL_WAIT;
    while (has_children && clock_ns(CLOCK_MONOTONIC) < deadline) {
        kill_children();
        run_round(signals, deadline);
    }
}

// Only a full disk makes this wait.
static void drain_last_bytes(int stream, int signals) {
    for (;;) {
        spool_full = false;
        drain(stream, true);
        if (!waiting[stream]) return;
        if (!spool_full) continue;
        poke(start->wake);
        poll(NULL, 0, RETRY_MS);
        take_signals(signals);
        // The kubelet would kill the tap before maxStall is over, and the exit would go unrecorded.
        if (told_to_stop) spool_shorten_stall(LINGER);
    }
}

// Empty unless it is short, and can stand in JSON as it is. The program began in the tap's own.
static const char *working_directory(void) {
    static char path[200];
    if (!getcwd(path, sizeof path)) return "";
    for (const char *letter = path; *letter; letter++) {
        if (*letter < ' ' || *letter > '~' || *letter == '"' || *letter == '\\') return "";
    }
    return path;
}

static void record_exit(void) {
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    bool signalled = WIFSIGNALED(program.status);
    char record[512];
    int size = snprintf(
        record, sizeof record,
        "{\"%s\": %d, \"time_ns\": %" PRId64 ", \"started\": %s, \"stop_requested\": %s, "
        "\"cpu_us\": %" PRId64 ", \"peak_memory_kib\": %ld, \"stalled_ns\": %" PRId64 ", "
        "\"stdout\": %" PRIu64 ", \"stderr\": %" PRIu64 ", \"working_dir\": \"%s\"}",
        signalled ? "signal" : "exit_code",
        signalled ? WTERMSIG(program.status) : WEXITSTATUS(program.status), program.end_time,
        program.started ? "true" : "false", program.stop_requested ? "true" : "false",
        microseconds(usage.ru_utime) + microseconds(usage.ru_stime), usage.ru_maxrss, spool_stalled_ns(),
        spool_length(STDOUT), spool_length(STDERR), working_directory());
    int fd = openat(start->folder, "exit", O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0 || !write_all(fd, record, (size_t)size)) die("cannot record the program's exit");
    close(fd);
}

int fatal_signal(void) { return WIFSIGNALED(program.status) ? WTERMSIG(program.status) : 0; }

int supervise(const struct options *given, const struct start *own_start, char **substitutions, int signals) {
    options = given;
    start = own_start;
    spool_open(options, start);
    if ((poller = epoll_create1(EPOLL_CLOEXEC)) < 0) die("cannot watch the pipes");
    for (int stream = 0; stream < STREAM_COUNT; stream++) watch(start->pipes[stream], stream);
    watch(signals, SIGNALS);
    watch(start->reply, REPLY);
    program.pid = start_program(options, substitutions, start, &program.started);
    if (terminal_to_watch() >= 0) watch(terminal_to_watch(), TERMINAL);
    if (options->console) console_start(start->folder, options->console_outputs);
    if (options->sample_interval) sampler_start(start, options->sample_interval);

    while (!program.exited) {
        run_round(signals, program.kill_time);
        if (program.kill_time && !program.exited && clock_ns(CLOCK_MONOTONIC) >= program.kill_time) {
            kill(program.pid, SIGKILL);
            program.kill_time = 0;
        }
    }
    if (runs_mpirun()) await_ranks(signals);
    end_descendants(signals);
    for (int stream = 0; stream < STREAM_COUNT; stream++) drain_last_bytes(stream, signals);
    record_exit();
    sampler_note_printed(spool_length(STDOUT) + spool_length(STDERR));
    sampler_finish();
    console_finish();
    return exit_code_of(program.status);
}
