/* Computes with no call under a fast timer, whose handler mostly makes none either. The argument is what it does besides. */
#define _GNU_SOURCE
#include <assert.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <ucontext.h>
#include <xmmintrin.h>

enum { TICKS = 300, USUAL = 0x1f80, ROUNDING_UP = 0x5f80 };

static const char *mode;
static volatile int ticks, depth;
static char other_stack[1 << 16];
static jmp_buf start;

static int is(const char *wanted) { return !strcmp(mode, wanted); }

static int is_blocked(int signal) {
    sigset_t set;
    return sigprocmask(SIG_BLOCK, 0, &set) == 0 && sigismember(&set, signal);
}

/* Keeps values in general, vector and x87 registers, in the flags and in the red zone. */
__attribute__((noinline, optimize("O2"))) static double compute(int rounds) {
    volatile long below[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    unsigned long a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8;
    double x = 1, y = 2;
    long double z = 3;
    for (int round = 0; round < rounds; round++) {
        a += h ^ round, b += a * 3, c ^= b >> 3, d += c < b, e += d * c, f ^= e, g += f > a, h += g + below[round & 7];
        x += y / 3, y = 1 + x / 7e5, z += z / 1e6;
    }
    return (a ^ b ^ c ^ d ^ e ^ f ^ g ^ h) % 1000003 + x + z;
}

static void tick(int signal, siginfo_t *info, void *context) {
    assert(signal == SIGALRM && info->si_signo == SIGALRM && depth++ == 0 && _mm_getcsr() == USUAL);
    char here;
    assert((&here > other_stack && &here < other_stack + sizeof other_stack) == is("stack"));
    int is_rare = ++ticks % 10 == 0;
    compute(is_rare && is("slow") ? 200000 : 10);
    if (is_rare && is("call")) assert(is_blocked(SIGALRM) && is_blocked(SIGUSR1));
    if (is_rare && is("trap")) __builtin_ia32_rdtsc();
    if (ticks == TICKS && is("mask")) sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGUSR2);
    if (ticks == TICKS && is("spoil")) ((ucontext_t *)context)->uc_mcontext.fpregs = (void *)64;
    depth--;
    if (ticks == TICKS / 2 && is("jump")) _longjmp(start, 1);
}

int main(int count, char **words) {
    mode = words[1];
    struct sigaction action = {.sa_sigaction = tick, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaddset(&action.sa_mask, SIGUSR1), sigaction(SIGALRM, &action, 0);
    if (is("stack")) sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, 0);
    _mm_setcsr(ROUNDING_UP);
    volatile int rounds = 50000;
    volatile double expected = compute(rounds);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, 0);
    if (_setjmp(start)) {
        assert(is_blocked(SIGALRM));
        sigprocmask(SIG_SETMASK, &(sigset_t){0}, 0), _mm_setcsr(ROUNDING_UP);
    }
    while (ticks < TICKS) {
        assert(compute(rounds) == expected);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);
    assert(!is_blocked(SIGALRM) && !is_blocked(SIGUSR1) && is_blocked(SIGUSR2) == is("mask"));
    puts("unharmed");
}
