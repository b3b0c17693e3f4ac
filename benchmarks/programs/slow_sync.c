// With LD_PRELOAD, makes every sync take 20 ms more, as on NFS.
#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int fd) {
    usleep(20000);
    return (int)syscall(call, fd);
}

int fsync(int fd) { return slowly(SYS_fsync, fd); }

int fdatasync(int fd) { return slowly(SYS_fdatasync, fd); }
