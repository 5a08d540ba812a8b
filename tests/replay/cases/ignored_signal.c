/* A signal that is ignored does not end a wait. */
#include "case.h"
#include <sys/epoll.h>

int main(void) {
    int ends[2], poller = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    sigset_t awaited;
    sigemptyset(&awaited), sigaddset(&awaited, SIGUSR1), sigprocmask(SIG_BLOCK, &awaited, 0);
    check(pipe(ends) == 0 && epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event) == 0);
    if (!fork()) {
        for (int i = 0; i < 10; i++) usleep(5000), kill(getppid(), SIGWINCH);
        write(ends[1], "", 1);
        for (int i = 0; i < 10; i++) usleep(5000), kill(getppid(), SIGURG);
        return kill(getppid(), SIGUSR1);
    }
    say("= %d\n", epoll_wait(poller, &event, 1, -1));
    say("= %d\n", sigwaitinfo(&awaited, 0));
}
