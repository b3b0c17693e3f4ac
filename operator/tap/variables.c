// Adds to a variable. Only here is its value known: Kubernetes' $(NAME) cannot see the image's own.
#include <stdio.h>
#include <stdlib.h>

#include "tap.h"

void add_to_variable(const char *name, const char *addition) {
    const char *old = getenv(name) ?: "";
    char *joined;
    if (asprintf(&joined, "%s%s%s", old, *old ? " " : "", addition) < 0 || setenv(name, joined, 1) < 0) {
        die("cannot set %s", name);
    }
    free(joined);
}

// In a permit, "+NAME" stands where a placeholder would.
void add_to_variables(char **substitutions) {
    for (char **pair = substitutions; *pair; pair += 2) {
        if (pair[0][0] == '+') add_to_variable(pair[0] + 1, pair[1]);
    }
}
