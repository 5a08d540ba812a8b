/* A signal finds the task at an instruction that can set the trap flag, which the kernel then takes for the program's. */
#include "case.h"

static void caught(int signal, siginfo_t *info, void *context) {
    say("= %d\n", ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] >> 8 & 1 ? 1 : 0);
}

int main(void) {
    long number = SYS_kill;
    check(!sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = caught, .sa_flags = SA_SIGINFO}, 0));
    asm volatile("sub $128, %%rsp; pushf; syscall; popf; add $128, %%rsp"
                 : "+a"(number) : "D"(getpid()), "S"(SIGUSR1) : "rcx", "r11", "cc", "memory");
    say("= %ld\n", number);
}
