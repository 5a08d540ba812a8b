/* Lets a test take a snapshot at a chosen point, and give each restored machine a message of its own. */
#include <stdio.h>
#include <unistd.h>

/* Says that NAME has got here, and waits for the message. */
static void await_message(const char *name, char message[64]) {
    char path[64];
    sprintf(path, "/run/waiting/%s", name);
    fclose(fopen(path, "w"));
    FILE *file;
    while (!(file = fopen("/run/message", "r")))
        usleep(100000);
    fgets(message, 64, file);
    fclose(file);
}
