/* In a child, the first thread whose code is patched ends, and another then needs a patch. */
#include "case.h"
#include <sys/utsname.h>

static void *call_once(void *is_wanted) { return is_wanted ? (void *)(long)getpgrp() : 0; }

int main(void) {
    struct utsname system;
    pthread_join(start(call_once, 0), 0);
    pid_t child = fork();
    if (child) return status_of(child) != 0;
    pthread_join(start(call_once, 1), 0);
    usleep(100000);
    check(uname(&system) == 0);
    say("= %s\n", system.sysname);
}
