/* Echoes on the TCP and UDP port in its argument, and notes each request in a file. One of over 16 bytes overflows. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void echo(int from, int to) {
    char request[256], *copy = malloc(16);
    struct sockaddr_in peer;
    socklen_t peer_length = sizeof peer;
    ssize_t length = recvfrom(from, request, sizeof request, 0, (void *)&peer, &peer_length);
    write(open("requests", O_WRONLY | O_CREAT | O_APPEND, 0644), request, length);
    memcpy(copy, request, length);
    sendto(to, copy, length, 0, peer_length ? (void *)&peer : 0, peer_length);
}

int main(int count, char **arguments) {
    struct sockaddr_in address = {AF_INET, htons(atoi(arguments[1])), {htonl(INADDR_ANY)}};
    struct pollfd ports[] = {{socket(AF_INET, SOCK_STREAM, 0), POLLIN}, {socket(AF_INET, SOCK_DGRAM, 0), POLLIN}};
    for (int i = 0; i < 2; i++) bind(ports[i].fd, (void *)&address, sizeof address);
    listen(ports[0].fd, 8);
    /* A request's acknowledgement goes with its reply. */
    setsockopt(ports[0].fd, IPPROTO_TCP, TCP_QUICKACK, &(int){0}, sizeof(int));
    while (poll(ports, 2, -1) > 0) {
        if (ports[1].revents) echo(ports[1].fd, ports[1].fd);
        int client = ports[0].revents ? accept(ports[0].fd, 0, 0) : -1;
        if (client >= 0) echo(client, client), close(client);
    }
}
