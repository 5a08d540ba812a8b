/* A timer interrupts generated code that the program keeps rewriting and reading. */
#include "case.h"

static volatile int ticks;
static volatile long rounds, seen[10];
static void tick(int signal) { seen[ticks++ % 10] = rounds; }

int main(void) {
    /* mov rax, rdi; again: add rax, IMMEDIATE; dec rsi; jnz again; ret */
    static const char loop[] = "\x48\x89\xf8\x48\x05\0\0\0\0\x48\xff\xce\x75\xf5\xc3";
    volatile char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long sum = 0;
    every(8000, tick);
    for (; ticks < 10; rounds++) {
        volatile char *at = code + rounds % 3 * 64;
        for (size_t i = 0; i < sizeof loop; i++) at[i] = loop[i];
        at[5] = rounds % 2;
        sum = ((long (*)(long, long))at)(sum, 300000) + at[3] + at[4];
        at[3] = 0xcc;
    }
    every(0, 0);
    for (int i = 0; i < 10; i++) say("%ld %ld\n", seen[i], sum);
}
