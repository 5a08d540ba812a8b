/* A call that has moved some of its data goes on to the end, though signals come that the program ignores. */
#include "case.h"
#include <arpa/inet.h>
#include <sys/random.h>
#include <sys/sendfile.h>

enum { SIZE = 3 << 16, STEP = SIZE / 6 };
enum { WRITE, WRITEV, SEND, SENDMSG, SENDMMSG, SENDFILE, RECV, RECVMSG, WAYS };
static char data[SIZE], got[SIZE];
static int file;

static void nothing(int signal) {}
static void *doze(void *unused) { for (;;) usleep(3000); }

static void connect_pair(int ends[2], int is_tcp) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_STREAM, 0), small = 16 << 10;
    if (is_tcp) {
        check(!bind(server, (void *)&address, 16) && !listen(server, 1) && !getsockname(server, (void *)&address, &(socklen_t){16}));
        check(!connect(ends[1] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, 16) && (ends[0] = accept(server, 0, 0)) > 0);
    } else {
        check(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    }
    setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &small, 4), close(server);
}

static void pester(void) { usleep(700), kill(getppid(), SIGCHLD), kill(getppid(), SIGUSR2); }

static long transfer(int way, int fd) {
    char *bytes = way < RECV ? data : got, control[64];
    struct iovec parts[] = {{bytes, 7}, {bytes + 7, 0}, {bytes + 7, SIZE / 2}, {bytes + 7 + SIZE / 2, SIZE / 2 - 7}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
    struct mmsghdr both[] = {{{.msg_iov = parts, .msg_iovlen = 3}}, {{.msg_iov = parts + 3, .msg_iovlen = 1}}};
    off_t offset = 0;
    switch (way) {
    case WRITE: return write(fd, data, SIZE);
    case WRITEV: return writev(fd, parts, 4);
    case SEND: return send(fd, data, SIZE, 0);
    case SENDMSG: return sendmsg(fd, &message, 0);
    case SENDMMSG: return sendmmsg(fd, both, 2, 0) == 2 ? both[0].msg_len + both[1].msg_len : -1;
    case SENDFILE: return sendfile(fd, file, &offset, SIZE) == SIZE ? offset : -1;
    case RECV: return recv(fd, got, SIZE, MSG_WAITALL);
    }
    message.msg_control = control, message.msg_controllen = sizeof control;
    long count = recvmsg(fd, &message, MSG_WAITALL);
    check(message.msg_iovlen == 4 && parts[0].iov_len == 7 && message.msg_controllen == 0);
    return count;
}

/* The first call on a descriptor is the monitor's, and the second may be the agent's. */
static void try(int way, int is_pipe) {
    int ends[2];
    is_pipe ? check(!pipe(ends)) : connect_pair(ends, way == SENDFILE || way == RECV);
    if (!fork()) {
        for (int round = 0; round < 2; round++) {
            for (long done = 0, count; done < SIZE; done += count) {
                long wanted = SIZE - done < STEP ? SIZE - done : STEP;
                pester();
                check((count = way < RECV ? read(ends[0], got + done, wanted) : write(ends[1], data + done, wanted)) > 0);
            }
            check(way >= RECV || !memcmp(got, data, SIZE));
        }
        _exit(0);
    }
    for (int round = 0; round < 2; round++) {
        memset(got, 0, SIZE);
        check(transfer(way, ends[way < RECV]) == SIZE && (way < RECV || !memcmp(got, data, SIZE)));
    }
    int status;
    check(wait(&status) > 0 && status == 0 && !close(ends[0]) && !close(ends[1]));
}

/* What ends such a call natively still does, and an error that comes in mid-call is told to the next. */
static void try_endings(void) {
    int ends[2];
    connect_pair(ends, 1);
    if (!fork()) {
        write(ends[1], data, 5), pester(), usleep(20000), pester(), kill(getppid(), SIGUSR1);
        read(ends[1], got, 1), write(ends[1], data, 6), pester(), usleep(20000);
        _exit(setsockopt(ends[1], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, 8));
    }
    close(ends[1]);
    check(recv(ends[0], got, 1, MSG_PEEK) == 1);
    check(recv(ends[0], got, 9, MSG_WAITALL) == 5 && write(ends[0], "", 1) == 1);
    check(recv(ends[0], got, 9, MSG_WAITALL) == 6 && recv(ends[0], got, 9, 0) == -1 && errno == ECONNRESET);
    wait(0);
}

int main(void) {
    check(getrandom(data, SIZE, 0) == SIZE && write(file = memfd_create("", 0), data, SIZE) == SIZE);
    signal(SIGUSR2, SIG_IGN), signal(SIGUSR1, nothing);
    try_endings();
    for (int has_thread = 0; has_thread < 2; has_thread++) {
        if (has_thread) start(doze, 0);
        try(WRITE, 1), try(WRITEV, 1);
        for (int way = 0; way < WAYS; way++) try(way, 0);
    }

    timer_t timer;
    int random = open("/dev/urandom", O_RDONLY);
    check(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGWINCH}, &timer));
    check(!timer_settime(timer, 0, &(struct itimerspec){{0, 300000}, {0, 300000}}, 0));
    for (int round = 0; round < 3; round++) check(read(random, got, SIZE) == SIZE && getrandom(got, SIZE, 0) == SIZE);
    say("%x\n= whole\n", got[SIZE - 1]);
}
