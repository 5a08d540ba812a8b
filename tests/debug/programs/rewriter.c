/* Spends its time in generated loops that it keeps rewriting and reading, and makes no call until the end. */
#include <stdio.h>
#include <sys/mman.h>

#define LAPS 120

volatile char *code;
volatile long lap, marked = -1;

static void rest(void) {}

int main(void) {
    /* mov rax, rdi; again: add rax, IMMEDIATE; dec rsi; jnz again; ret */
    static const char loop[] = "\x48\x89\xf8\x48\x05\0\0\0\0\x48\xff\xce\x75\xf5\xc3";
    code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long sum = 0;
    for (lap = 0; lap < LAPS; lap++) {
        for (unsigned at = 0; at < sizeof loop; at++) code[at] = loop[at];
        code[5] = lap % 5;
        sum = ((long (*)(long, long))code)(sum, 5000000);
        for (unsigned at = 0; at < sizeof loop; at++) sum += code[at];
        if (lap == LAPS / 2) marked = sum; /* MARK */
    }
    rest();
    printf("%ld\n", marked);
}
