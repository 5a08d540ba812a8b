/* Sends each of its children SIGTERM and at once SIGKILL, in every way there is, which often skips their exit stops.
 * Given an argument, there is one child, which overflows an object first and then ends itself as it is killed. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *idle(void *unused) {
    for (;;) pause();
}

int main(int count, char **arguments) {
    for (int round = 0; round < (count > 1 ? 1 : 120); round++) {
        int ready[2], child;
        pipe(ready);
        if (!(child = fork())) {
            setpgid(0, 0);
            if (round % 5 == 1) pthread_create(&(pthread_t){0}, NULL, idle, NULL);
            memset(malloc(16), 'x', count > 1 ? 17 : 16);
            write(ready[1], "", 1);
            if (count > 1) raise(SIGTERM);
            if (round % 7 == 2) _exit(0);
            if (round % 7 == 3) execl("/bin/sleep", "sleep", "99", NULL);
            idle(NULL);
        }
        read(ready[0], &(char){0}, 1);
        int handle = syscall(SYS_pidfd_open, child, 0);
        kill(child, SIGTERM);
        for (volatile int spin = 0; spin < round * 200; spin++) {}
        if (round % 4 == 0) kill(child, SIGKILL);
        if (round % 4 == 1) kill(-child, SIGKILL);
        if (round % 4 == 2) syscall(SYS_tgkill, child, child, SIGKILL);
        if (round % 4 == 3) syscall(SYS_pidfd_send_signal, handle, SIGKILL, NULL, 0);
        write(1, ".", 1);
        wait(NULL);
        close(ready[0]), close(ready[1]), close(handle);
    }
}
