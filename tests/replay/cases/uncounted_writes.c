/* The kernel writes memory that a call's result does not account for. */
#include "case.h"
#include <netinet/in.h>

static void *idle(void *unused) { return (void *)(long)pause(); }

static void show(const char *what, const void *start, size_t size) {
    unsigned sum = 0;
    while (size--) sum = sum * 31 + ((const unsigned char *)start)[size];
    say("%s %x\n", what, sum);
}

int main(void) {
    static char block[8192] __attribute__((aligned(4096)));
    int file = open("short", O_WRONLY | O_CREAT | O_TRUNC, 0600), ends[2];
    check(write(file, "short", 5) == 5 && !fsync(file) && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    check(!setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &(int){1}, 4));
    for (int round = 0; round < 4; round++) {
        if (round == 3) start(idle, 0);
        int pair[2] = {-1, -1};
        check(socketpair(AF_INET, SOCK_STREAM, 0, pair) == -1), show("numbers", pair, sizeof pair);

        char byte, control[2][64];
        struct iovec one = {&byte, 1};
        struct mmsghdr messages[2];
        for (int i = 0; i < 2; i++) messages[i].msg_hdr = (struct msghdr){0, 0, &one, 1, memset(control[i], 7, 64), 64};
        check(recvmsg(ends[0], &messages[0].msg_hdr, MSG_DONTWAIT) == -1), show("credentials", control, sizeof control);
        check(write(ends[1], "x", 1) == 1 && recvmmsg(ends[0], messages, 2, MSG_WAITFORONE, 0) == 1), show("second", control[1], 64);

        /* Not every file system has direct I/O, nor every kernel IPv6. */
        read(open("short", O_RDONLY | O_DIRECT), memset(block, 7, sizeof block), sizeof block), show("block", block, sizeof block);
        struct { struct in6_addr to; unsigned label; char action, share; short flags; int rest[2]; } flow = {in6addr_loopback, 0, 0, 1, 1};
        setsockopt(socket(AF_INET6, SOCK_DGRAM, 0), IPPROTO_IPV6, /* IPV6_FLOWLABEL_MGR */ 32, &flow, sizeof flow);
        say("label %x\n", flow.label);
    }
}
