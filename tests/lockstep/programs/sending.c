/* Sends a thousand numbered messages as a busy server does, between reads and on a socket that does not block, and
   checks that each arrives once. With an argument, one of them is an address. */
#include "case.h"
#include <sys/socket.h>

static void reply(int socket, long message) { check(write(socket, &message, sizeof message) == sizeof message); }

int main(int count, char **words) {
    int ends[2];
    long message;
    check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    for (long round = 0; round < 1000; round++) {
        reply(ends[0], count > 1 && round == 900 ? (long)&message : round);
        check(read(ends[1], &message, sizeof message) == sizeof message);
        check(message == round);
    }
    say("%zd\n", read(ends[1], &message, sizeof message));
}
