/* A pseudo-terminal: its settings, its size, its echo and its Ctrl-C. */
#include "case.h"
#include <termios.h>

int main(void) {
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    check(!grantpt(master) && !unlockpt(master) && !ioctl(master, TIOCSWINSZ, &(struct winsize){24, 81}));
    pid_t child = fork();
    if (!child) {
        struct termios settings;
        struct winsize size;
        setsid();
        int slave = open(ptsname(master), O_RDWR);
        check(!tcgetattr(slave, &settings) && !ioctl(slave, TIOCGWINSZ, &size) && tcgetpgrp(slave) == getpid());
        dprintf(slave, "= %d %x\n", size.ws_col, settings.c_lflag);
        for (;;) {}
    }
    char byte = 0;
    while (byte != '\n') check(read(master, &byte, 1) == 1 && write(1, &byte, 1) == 1);
    check(write(master, "\3", 1) == 1);
    say("= %d\n", status_of(child));
}
