/* The server of `cordon demo`. It greets each client on port 80, and has room for short names only. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static char *new_badge(void) {
    return calloc(16, 1);
}

static void write_name(char *badge, const char *name, long length) {
    for (long i = 0; i < length; i++)
        badge[i] = name[i];
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(80)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), client;
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8))
        return 1;
    while ((client = accept(listener, NULL, NULL)) >= 0) {
        char name[48], *badge = new_badge();
        long length = read(client, name, sizeof name);
        write_name(badge, name, length);
        dprintf(client, "Welcome, %.*s!", (int)length, badge);
        free(badge);
        close(client);
    }
    return 1;
}
