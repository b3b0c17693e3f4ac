// The sidecar's lifecycle hooks. They are here because the tap starts far sooner than Python does.
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tap.h"

// postStart: the kubelet starts the program's container only when this has returned.
int install_self(const char *target) {
    if (access(target, X_OK) == 0) return 0;
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.new", target);
    size_t size;
    char *self = read_file(AT_FDCWD, "/proc/self/exe", &size);
    if (!self) die("cannot read the tap");
    // The program can write to this folder, and may have left a link.
    unlink(draft);
    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL, 0755);
    // Synced, since a node that loses power comes back with the same folder.
    if (fd < 0 || !write_all(fd, self, size) || fsync(fd) < 0 || close(fd) < 0 || rename(draft, target) < 0) {
        die("cannot install the tap as %s", target);
    }
    free(self);
    return 0;
}

// preStop: it runs as soon as the pod starts to go away, while SIGTERM waits for the other containers.
int mark_leaving(const char *spool) {
    int folder = open(spool, O_RDONLY | O_DIRECTORY);
    if (folder < 0 || openat(folder, "leaving", O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0666) < 0) {
        die("cannot write to the spool %s", spool);
    }
    ring_doorbell(folder);
    return 0;
}
