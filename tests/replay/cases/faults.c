/* Faults of every kind reach their handlers, which mend the registers; then one is fatal. */
#include "case.h"

static void skip(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    say("= %d %d\n%p\n", signal, info->si_code, info->si_addr);
    registers[REG_RIP] = registers[REG_R12];
}

#define TRY(code, address) asm volatile("lea 1f(%%rip), %%r12;" code ";1:" ::"c"(address) : "rax", "rdx", "r12")

int main(void) {
    int kinds[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
    for (int i = 0; i < 5; i++) sigaction(kinds[i], &(struct sigaction){.sa_sigaction = skip, .sa_flags = SA_SIGINFO}, 0);
    TRY("mov (%%rcx), %%eax", 0L);
    TRY("mov (%%rcx), %%eax", shared(4096, memfd_create("empty", 0)));
    TRY("div %%ecx", 0L);
    TRY("ud2", 0L);
    TRY("int3", 0L);
    TRY("hlt", 0L);
    signal(SIGILL, SIG_DFL);
    __builtin_trap();
}
