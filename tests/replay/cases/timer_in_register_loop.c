/* A timer interrupts a loop of short instructions whose only state is a register. */
#include "case.h"

static volatile int ticks;

static void tick(int signal, siginfo_t *info, void *context) {
    say("%lld\n", ((ucontext_t *)context)->uc_mcontext.gregs[REG_RBX]);
    if (++ticks == 8) _exit(0);
}

int main(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = tick, .sa_flags = SA_SIGINFO}, 0);
    every(5000, 0);
    asm volatile("xor %%ebx, %%ebx; 1: inc %%rbx; jmp 1b" ::: "rbx");
}
