#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tap.h"

static const char USAGE[] =
    "usage: jobscribe-tap --spool DIR --slot NAME --spool-size BYTES --max-stall-ms N --grace-ms N\n"
    "                     [--console] [--sample-ms N] [--parent PID] -- COMMAND...\n"
    "       jobscribe-tap --add NAME TEXT COMMAND...\n"
    "       jobscribe-tap --install PATH\n"
    "       jobscribe-tap --leaving DIR";

static mode_t inherited_umask;
static sigset_t inherited_mask;
static sighandler_t inherited_sigchld;

// Called in the program's process, which must not notice the tap.
void restore_inherited_state(void) {
    umask(inherited_umask);
    signal(SIGCHLD, inherited_sigchld);
    sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
}

static _Noreturn void refuse_arguments(void) {
    errno = 0;
    die("%s", USAGE);
}

static int64_t number(const char *text) {
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < 0) refuse_arguments();
    return value;
}

// Capped at a century, so that adding it to a clock cannot overflow.
static int64_t milliseconds(const char *text) {
    const int64_t century = INT64_C(100) * 365 * 86400 * 1000;
    int64_t value = number(text);
    return (value < century ? value : century) * MILLISECOND;
}

static struct options parse(int argc, char **argv) {
    static const struct option known[] = {
        {"spool", required_argument, NULL, 'd'},      {"slot", required_argument, NULL, 'n'},
        {"spool-size", required_argument, NULL, 's'}, {"max-stall-ms", required_argument, NULL, 'w'},
        {"grace-ms", required_argument, NULL, 'g'},   {"console", no_argument, NULL, 'c'},
        {"parent", required_argument, NULL, 'p'},     {"sample-ms", required_argument, NULL, 'i'},
        {NULL, 0, NULL, 0},
    };
    struct options options = {0};
    for (int found; (found = getopt_long(argc, argv, "+", known, NULL)) != -1;) {
        switch (found) {
        case 'd': options.spool = optarg; break;
        case 'n': options.slot = optarg; break;
        case 's': options.spool_size = number(optarg); break;
        case 'w': options.max_stall = milliseconds(optarg); break;
        case 'g': options.grace = milliseconds(optarg); break;
        case 'c': options.console = true; break;
        case 'i': options.sample_interval = milliseconds(optarg); break;
        case 'p': options.parent = (pid_t)number(optarg); break;
        default: refuse_arguments();
        }
    }
    options.command = argv + optind;
    if (!options.spool || !options.slot || !options.spool_size || optind == argc) refuse_arguments();
    return options;
}

static int catch_signals(void) {
    // The tap's own faults must still end it.
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t caught;
    sigfillset(&caught);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&caught, faults[i]);
    sigprocmask(SIG_BLOCK, &caught, &inherited_mask);
    inherited_sigchld = signal(SIGCHLD, SIG_DFL);
    int signals = signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signals < 0) die("cannot watch for signals");
    return signals;
}

int main(int argc, char **argv) {
    if (argc > 4 && strcmp(argv[1], "--add") == 0) {
        // For `jobscribe rerun`, whose pod has no spool.
        add_to_variable(argv[2], argv[3]);
        become_program(argv + 4);
    }
    // The sidecar, and a program that changes user, may have any uid.
    inherited_umask = umask(0);
    if (argc == 3 && strcmp(argv[1], "--install") == 0) return install_self(argv[2]);
    if (argc == 3 && strcmp(argv[1], "--leaving") == 0) return mark_leaving(argv[2]);

    struct options options = parse(argc, argv);
    int signals = catch_signals();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (options.parent) {
        // A local run's programs stop when the runner dies.
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        if (getppid() != options.parent) return TAP_FAILED;
    }
    struct start start = begin_start(&options);
    char **substitutions = await_permit(&start, signals);
    // _exit, since a console thread may still be blocked in a write that holds a lock of stdio.
    _exit(substitutions ? supervise(&options, &start, substitutions, signals) : 0);
}
