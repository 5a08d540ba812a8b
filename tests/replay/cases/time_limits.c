/* Signals that the program ignores neither shorten a wait nor start it again, and a stop ends some waits. */
#include "case.h"
#include <sys/epoll.h>
#include <sys/un.h>

static int poller;
static struct epoll_event event;
static char data[1 << 20];

#define times_out(condition) (began = chance(), check(condition), check(chance() - began >= 10000000))

static void *wait_for_ever(void *unused) { return (void *)(long)(epoll_wait(poller, &event, 1, -1) == -1 && errno == EINTR); }

static void outlast_signals(void) {
    struct timespec limit = {0, 20000000};
    struct sockaddr_un address = {AF_UNIX};
    socklen_t length = sizeof address;
    int ends[2], server = socket(AF_UNIX, SOCK_STREAM, 0);
    long began;
    sigset_t none;
    sigemptyset(&none);
    check(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && !bind(server, (void *)&address, 2) && !listen(server, 0));
    int sockets[] = {ends[0], server, socket(AF_UNIX, SOCK_STREAM, 0)};
    for (int i = 0; i < 6; i++)
        check(!setsockopt(sockets[i / 2], SOL_SOCKET, i % 2 ? SO_RCVTIMEO : SO_SNDTIMEO, &(struct timeval){0, 20000}, 16));
    for (int round = 0; round < 2; round++) times_out(read(ends[0], data, 1) == -1 && errno == EAGAIN);
    times_out(write(ends[1], "abc", 3) == 3 && recv(ends[0], data, 9, MSG_WAITALL) == 3);
    times_out((unsigned)write(ends[0], data, sizeof data) < sizeof data);
    times_out(write(ends[0], data, sizeof data) == -1 && errno == EAGAIN);
    times_out(accept(server, 0, 0) == -1 && errno == EAGAIN);
    check(!getsockname(server, (void *)&address, &length) && !connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, length));
    times_out(connect(sockets[2], (void *)&address, length) == -1 && errno == EAGAIN);
    times_out(syscall(SYS_epoll_pwait2, poller, &event, 1, &limit, &none, 8) == 0);
    times_out(sigtimedwait(&none, 0, &limit) == -1 && errno == EAGAIN);
}

int main(void) {
    poller = epoll_create1(0);
    pid_t parent = getpid(), child = fork();
    while (!child) usleep(2000), kill(parent, SIGWINCH);
    outlast_signals();
    kill(child, SIGKILL), wait(0);

    for (int has_thread = 0; has_thread < 2; has_thread++) {
        if (!(child = fork())) {
            void *other = "";
            pthread_t thread = has_thread ? start(wait_for_ever, 0) : 0;
            _exit(wait_for_ever(0) && wait_for_ever(0) && (!has_thread || !pthread_join(thread, &other)) && other);
        }
        int status;
        do usleep(10000), kill(child, SIGSTOP), status = status_of(child), kill(child, SIGCONT);
        while (WIFSTOPPED(status));
        say("= %d\n", WEXITSTATUS(status));
    }
}
