/* Signals that look like faults, although no instruction raised them. */
#include "case.h"

#include <setjmp.h>

enum { PAGE = 4096 };

static sigjmp_buf back;
static char alternate[1 << 17];

static void caught(int signal, siginfo_t *info, void *context) {
    (void)context;
    say("= signal %d, code %d\n", signal, info->si_code);
    siglongjmp(back, 1);
}

static void handle(int signal, int flags) {
    check(!sigaction(signal, &(struct sigaction){.sa_sigaction = caught, .sa_flags = SA_SIGINFO | flags}, 0));
}

static void divide_by_zero_on(char *stack) {
    if (!sigsetjmp(back, 1)) asm volatile("mov %0, %%rsp; xor %%ecx, %%ecx; div %%ecx" ::"b"(stack));
}

static void send_again(int signal, int code) {
    siginfo_t info = {.si_signo = signal, .si_code = code};
    if (!sigsetjmp(back, 1)) syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), signal, &info);
}

int main(void) {
    char *none = mmap(0, 4 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *some = none + 3 * PAGE;
    check(!mprotect(some, PAGE, PROT_READ | PROT_WRITE) && !sigaltstack(&(stack_t){alternate, 0, sizeof alternate}, 0));
    handle(SIGSEGV, SA_ONSTACK), handle(SIGFPE, 0), handle(SIGSYS, 0);

    divide_by_zero_on(some);
    /* The kernel writes the top of the frame before it finds no room for the rest. */
    for (int room = 512; room < PAGE; room += 256) {
        long sum = 0;
        divide_by_zero_on(some + room);
        for (int at = 0; at < PAGE; at++) sum = 31 * sum + some[at];
        say("%lx\n", sum);
    }
    if (!sigsetjmp(back, 1)) asm volatile("mov %0, %%rsp; syscall" ::"b"(none + PAGE), "a"(SYS_rt_sigreturn));
    send_again(SIGSEGV, SEGV_MAPERR), send_again(SIGSYS, 1);

    /* Without room even for SIGSEGV, the process dies. */
    handle(SIGSEGV, 0);
    pid_t child = fork();
    if (!child) divide_by_zero_on(some);
    say("= died of %d\n", WTERMSIG(status_of(child)));
}
