/* Prints its worker ID with each number from 1 to its argument. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    const char *worker = getenv("JOBSCRIBE_WORKER_ID");
    if (argc != 2 || !worker) return 2;
    for (int i = 1; i <= atoi(argv[1]); i++) printf("worker %s counts %d\n", worker, i);
    return 0;
}
