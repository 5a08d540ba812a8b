/* Every way to receive, while another thread spins on the buffer that the data will go to. */
#include "case.h"
#include <arpa/inet.h>
#include <net/if.h>

#ifndef ROUNDS
#define ROUNDS 1
#endif

static int server;
static struct sockaddr_in address = {AF_INET};
static volatile long words[4];

static void *receive(void *unused) {
    struct sockaddr_in peers[2];
    struct iovec vector[] = {{(void *)words + 8, 3}, {(void *)words + 11, 5}, {(void *)words + 16, 8}, {(void *)words + 24, 8}};
    struct mmsghdr messages[] = {{{peers, 16, vector + 2, 1}}, {{peers + 1, 16, vector + 3, 1}}};
    socklen_t size = 4;
    check(recvfrom(server, (void *)words, 8, 0, (void *)peers, &size) == 8 && size == 16);
    check(recvmsg(server, &(struct msghdr){peers, 16, vector, 2}, 0) == 8);
    check(recvmmsg(server, messages, 2, 0, 0) == 2 && messages[1].msg_len == 8);
    say("%d\n", peers[1].sin_port);
    return 0;
}

int main(void) {
    socklen_t size = sizeof address;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int client = socket(AF_INET, SOCK_DGRAM, 0), queued;
    check(!bind(server = socket(AF_INET, SOCK_DGRAM, 0), (void *)&address, size) && !getsockname(server, (void *)&address, &size));
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t thread = start(receive, 0);
        for (int i = 0; i < 4; i++) {
            long value = chance(), spins = 0;
            check(sendto(client, &value, 8, 0, (void *)&address, size) == 8);
            while (i != 2 && words[i] != value) spins++;
            say("%ld\n", spins);
        }
        pthread_join(thread, 0);
    }
    struct ifreq interfaces[32];
    struct ifconf list = {sizeof interfaces, {(void *)interfaces}};
    check(!ioctl(server, SIOCGIFCONF, &list) && !ioctl(server, SIOCGIFMTU, interfaces) && !ioctl(server, FIONREAD, &queued));
    say("%d\n= %s %d\n", interfaces[0].ifr_mtu, interfaces[0].ifr_name, queued);
}
