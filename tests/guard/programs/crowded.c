/* Echoes to any number of clients on the TCP port in its argument. A request of over 16 bytes overflows. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    static struct pollfd all[1024];
    struct sockaddr_in address = {AF_INET, htons(atoi(arguments[1])), {htonl(INADDR_ANY)}};
    all[0] = (struct pollfd){socket(AF_INET, SOCK_STREAM, 0), POLLIN};
    bind(all[0].fd, (void *)&address, sizeof address);
    listen(all[0].fd, 1024);
    for (int used = 1; poll(all, used, -1) > 0;) {
        for (int i = used - 1; i > 0; i--) {
            if (!all[i].revents) continue;
            char request[256], *copy = malloc(16);
            ssize_t length = read(all[i].fd, request, sizeof request);
            if (length > 0) write(all[i].fd, memcpy(copy, request, length), length);
            else close(all[i].fd), all[i] = all[--used];
        }
        if (all[0].revents) all[used++] = (struct pollfd){accept(all[0].fd, 0, 0), POLLIN};
    }
}
