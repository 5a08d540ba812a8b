/* Asks another thread for code, as a runtime asks its compiler, and counts until that has come. */
#include "case.h"
#include <semaphore.h>

static sem_t request;
static int (*volatile compiled)(void);

static void *compile(void *memory) {
    sem_wait(&request);
    /* mov eax, 7; ret */
    compiled = memcpy(memory, "\xb8\x07\0\0\0\xc3", 6);
    return 0;
}

int main(void) {
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
    /* push rax; call rsi; pop rdx; ret */
    void (*call)(void *argument, void *function) = memcpy(code, "\x50\xff\xd6\x5a\xc3", 5);
    start(compile, (long)code + 16);
    usleep(100000);
    call(&request, sem_post);
    for (volatile long count = 0; !compiled;) count++;
    say("%d\n", compiled());
}
