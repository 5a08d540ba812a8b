/* Overflows a buffer on its stack with its input, and then returns. */
#include <stdio.h>
#include <unistd.h>

void unlock(void) { write(1, "unlocked\n", 9), _exit(0); }

__attribute__((noinline)) static void greet(void) {
    char name[16];
    read(0, name, 64);
}

int main(void) {
    volatile char room[128];
    read(0, (char *)room, 0);
    greet();
    write(1, "hello\n", 6);
}
