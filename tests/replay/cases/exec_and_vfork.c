/* vfork shares memory until exec; a thread that is not the first calls exec; the first thread ends early. */
#include "case.h"
#include <spawn.h>

static char *self;
static void *spin(void *unused) { for (;;) {} }
static void *replace(void *unused) { return (void *)(long)execl(self, self, "replaced", (char *)0); }

static void *outlive(void *first) {
    pthread_join((pthread_t)first, 0);
    say("= outlived\n");
    return 0;
}

int main(int argc, char **argv) {
    self = argv[0];
    if (argc > 1) {
        say("= %s\n%ld\n", argv[1], chance());
        start(outlive, pthread_self());
        pthread_exit(0);
    }
    static volatile long written;
    pid_t child = vfork();
    if (!child) written = chance(), _exit(4);
    say("%ld\n= %d\n", written, status_of(child));
    say("= %d\n", posix_spawn(&child, "/no/such/program", 0, 0, argv, 0));
    check(posix_spawn(&child, self, 0, 0, (char *[]){self, "spawned", 0}, 0) == 0 && status_of(child) == 0);
    start(spin, 0), start(replace, 0);
    pause();
}
