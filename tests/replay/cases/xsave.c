/* What xsave says of registers that hold zeros depends on context switches. It must repeat, and still restore. */
#include "case.h"

static unsigned char area[4096] __attribute__((aligned(64)));

#define ZERO(n) "pxor %%xmm" #n ", %%xmm" #n ";"
#define ZERO_ALL ZERO(0) ZERO(1) ZERO(2) ZERO(3) ZERO(4) ZERO(5) ZERO(6) ZERO(7) \
    ZERO(8) ZERO(9) ZERO(10) ZERO(11) ZERO(12) ZERO(13) ZERO(14) ZERO(15)
#define ALL "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", \
    "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"

/* Saves a value, destroys it and gets it back. The carry flag and rax must come through. */
#define ROUND_TRIP(before, operand, after) ({ \
    long value = 0x1234, mask = 6; \
    char carry; \
    asm volatile(before "movq %0, %%xmm3; stc; xsave64 " operand "; setc %2;" ZERO(3) "xrstor64 " operand ";" after \
                 "movq %%xmm3, %0" : "+S"(value), "+a"(mask), "=&c"(carry) : "d"(0), "D"(area) : "xmm3", "rbx", "memory"); \
    value == 0x1234 && mask == 6 && carry; })

int main(void) {
    say("= too short to patch %d\n", ROUND_TRIP("", "(%%rdi)", ""));
    say("= by address %d\n", ROUND_TRIP("", "area(%%rip)", ""));
    say("= on the stack %d\n", ROUND_TRIP(
        "mov %%rsp, %%rbx; sub $4096, %%rsp; and $-64, %%rsp;" ZERO(3)
        ".irp at, 576, 592, 608, 624; movups %%xmm3, \\at(%%rsp); .endr;", "64(%%rsp)", "mov %%rbx, %%rsp;"));

    for (int round = 0; round < 200; round++) {
        memset(area, 0, sizeof area);
        long spins = 1 << round % 23;
        /* The processor does not see at once that a load has left zeros. */
        asm volatile(ZERO_ALL "movaps area(%%rip), %%xmm1; 1: dec %0; jnz 1b; xsave area(%%rip)"
                     : "+r"(spins) : "a"(6), "d"(0) : ALL, "memory");
        say("%d", area[512]);
    }
    say("\n");
}
