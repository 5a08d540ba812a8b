/* Instructions that ask the processor give the same answers again, even those that a program was not offered. */
#include "case.h"
#include <cpuid.h>
#include <setjmp.h>
#include <sys/auxv.h>
#include <x86intrin.h>

static sigjmp_buf out;
static void lacking(int signal) { siglongjmp(out, 1); }

int main(void) {
    unsigned a, b, c, d, core;
    unsigned long wide = 0, seed = 0, id = 0, narrow = -1;
    __cpuid(1, a, b, c, d);
    say("%x %llu %llu %d %lx\n", b, __rdtsc(), __rdtscp(&core), sched_getcpu(), *(long *)getauxval(AT_RANDOM));
    signal(SIGILL, lacking);
    if (!sigsetjmp(out, 1)) asm volatile("rdrand %0; rdrand %w1; rdseed %k2; rdpid %3" : "=r"(wide), "+r"(narrow), "=r"(seed), "=r"(id));
    say("%lx %lx %lx %lx\n= %lx %lx\n", wide, narrow, seed, id, narrow >> 16, seed >> 32);

    /* The limit of segment 0x7b is the number of the processor, so the program visits two. */
    for (int cpu = 0; cpu < 2; cpu++) {
        sched_setaffinity(0, 8, (cpu_set_t *)&(long){1 << cpu});
        for (unsigned selector = 3; selector < 0x90; selector += 8) {
            unsigned long limit = 77;
            char is_valid;
            asm volatile("lsl %k2, %k0" : "+r"(limit), "=@ccz"(is_valid) : "r"(selector));
            say(selector == 0x7b ? "%x %d %lx\n" : "= %x %d %lx\n", selector, is_valid, limit);
            asm volatile("lsl %2, %k0" : "+r"(limit), "=@ccz"(is_valid) : "m"((short){selector}));
            say(selector == 0x7b ? "%d %lx\n" : "= %d %lx\n", is_valid, limit);
        }
        struct __attribute__((packed)) { short limit; long base; } table = {1, 1};
        asm volatile("sgdt %0" : "=m"(table));
        say("%x %lx\n= %d\n", table.limit, table.base, table.base < 0);
    }
}
