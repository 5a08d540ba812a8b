/* A process is stopped and then killed, mostly at an instruction that replay cannot patch, since a call follows it. */
#include "case.h"

int main(void) {
    volatile long *count = shared(4096, -1);
    for (int round = 0; round < 2; round++) {
        pid_t child = fork();
        if (!child) {
            signal_after(150, SIGSTOP);
            signal_after(500, SIGKILL);
            asm volatile("1: .byte 0x0f, 0x1f, 0x44, 0, 0; lock incq (%0); jmp 1b; call abort" : : "d"(count));
        }
        while (WIFSTOPPED(status_of(child))) {
            say("%ld\n", *count);
            kill(child, SIGCONT);
        }
        say("%ld\n= ended\n", *count);
    }
}
