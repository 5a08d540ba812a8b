/* What the stored box and recordings are of. It uses no C library, so they hold nobody else's code. It touches each
   part of the log: files, a child, a pipe, time, chance, and a signal that comes between two calls. With an argument,
   it leaks an address. */
#include <asm/unistd.h>

static long call(long number, long a, long b, long c, long d) {
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
    return number;
}
#define call(name, a, b, c, d) call(__NR_##name, (long)(a), (long)(b), (long)(c), (long)(d))

static void show(long fd, unsigned long value) {
    char text[17] = {[16] = '\n'};
    for (int digit = 16; digit--; value >>= 4) text[digit] = "0123456789abcdef"[value & 15];
    call(write, fd, text, sizeof text, 0);
}

static volatile long has_rung;
static void ring(void) { has_rung = 1; }
void restore(void) __attribute__((visibility("hidden")));

__asm__(".globl _start; _start: .cfi_startproc; mov (%rsp), %rdi; call run; .cfi_endproc;"
        "restore: .cfi_startproc; mov $15, %eax; syscall; .cfi_endproc");

void run(long count_of_words) {
    long chance = 0, time[2] = {0}, rounds = 0;
    int ends[2] = {0};
    if (count_of_words > 1) show(1, (long)&has_rung), call(exit, 0, 0, 0, 0);

    call(mkdir, "/var/tmp/cordon-stored", 0755, 0, 0);
    call(symlink, "chance", "/var/tmp/cordon-stored/link", 0, 0);
    call(unlink, "/etc/group", 0, 0, 0);
    call(pipe, ends, 0, 0, 0);
    if (!call(fork, 0, 0, 0, 0)) {
        call(getrandom, &chance, sizeof chance, 0, 0);
        call(write, ends[1], &chance, sizeof chance, 0);
        call(exit, 0, 0, 0, 0);
    }
    call(read, ends[0], &chance, sizeof chance, 0);
    call(wait4, -1, 0, 0, 0);
    show(call(creat, "/var/tmp/cordon-stored/chance", 0644, 0, 0), chance);
    show(1, chance);
    for (int round = 0; round < 3; round++) call(clock_gettime, 0, time, 0, 0), show(1, time[1]);
    show(1, __builtin_ia32_rdtsc());

    long action[] = {(long)ring, 0x04000000 /* SA_RESTORER */, (long)restore, 0}, timer[] = {0, 0, 0, 5000};
    call(rt_sigaction, 14, action, 0, 8);
    call(setitimer, 0, timer, 0, 0);
    while (!has_rung) rounds++;
    show(1, rounds);
    call(exit, 0, 0, 0, 0);
}
