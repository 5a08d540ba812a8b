/* Keeps printing, while timers kill its children as near as they can to their own exits. Ends only if it is stopped. */
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int main(void) {
    if (!fork())
        for (;;) write(1, "chatter\n", 8);
    for (long delay = 1000;;) {
        if (!fork()) {
            int timer;
            syscall(SYS_timer_create, CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGKILL}, &timer);
            syscall(SYS_timer_settime, timer, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL);
            syscall(SYS_exit_group, 0);
        }
        int status;
        wait(&status);
        delay = WIFSIGNALED(status) ? delay + delay / 16 + 1 : delay - delay / 16;
    }
}
