/* Does the harm named by its first argument, to an object of the size in its second, and then prints "escaped". */
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static size_t size = 40;

static char *make(void) {
    return malloc(size); /* MADE */
}

static void spoil(volatile char *byte) {
    *byte = 'x'; /* SPOILT */
}

static void discard(char *object) {
    free(object); /* DISCARDED */
}

static void escape(void) {
    write(1, "escaped\n", 8);
}

static void *overflow(void *unused) {
    spoil(make() + size);
    return unused;
}

static void protect(void *address, int rights) {
    mprotect((void *)((uintptr_t)address & -4096), 4096, rights);
}

static int find_relocations(struct dl_phdr_info *file, size_t length, void *found) {
    for (int i = 0; i < file->dlpi_phnum; i++)
        if (file->dlpi_phdr[i].p_type == PT_GNU_RELRO) *(uintptr_t *)found = file->dlpi_addr + file->dlpi_phdr[i].p_vaddr;
    return 1;
}

static void unused(void) {}

int main(int count, char **arguments) {
    if (count > 2) size = atol(arguments[2]);
#define HARM(name) if (!strcmp(arguments[1], name))
    char *object = make(), *relocation;
    dl_iterate_phdr(find_relocations, &relocation);
    /* Audits come and go first, so that what follows is found by its marks. */
    if (getenv("WARM")) for (int i = 0; i < 40; i++) write(2, ".", 1), usleep(1000);
    if (getenv("BUSY")) for (int i = 0; i < 2000000; i++) discard(make()), i % 10000 || write(2, ".", 1);

    HARM("overflow") spoil(object + size);
    HARM("underflow") spoil(object - 3);
    HARM("overflow-then-free") spoil(object + size), discard(object);
    HARM("overflow-then-realloc") spoil(object + size), object = realloc(object, size + 1);
    HARM("overflow-of-shrunk") object = realloc(object, --size), spoil(object + size);
    HARM("overflow-by-kernel") read(0, object, size + 1);
    HARM("after-free") discard(object), spoil(object);
    HARM("after-free-and-malloc") discard(object), make(), spoil(object);
    HARM("after-free-and-reuse") {
        discard(object), spoil(object);
        for (int i = 0; i < 3000; i++) discard(memset(make(), 0, size));
    }
    HARM("after-all-is-freed") {
        static char *all[1 << 20];
        size_t many = (64 << 20) / (size + 64);
        for (size_t i = 0; i < many; i++) all[i] = make();
        for (size_t i = 0; i < many; i++) discard(all[i]);
        spoil(all[many / 2]);
    }
    HARM("double-free") discard(object), discard(object);
    HARM("wild-free") discard(object + 1);
    HARM("in-thread") {
        pthread_t thread;
        pthread_create(&thread, 0, overflow, 0), pthread_join(thread, 0);
    }
    HARM("in-child") {
        if (!fork()) spoil(object + size), _exit(0);
        wait(0);
    }
    HARM("before-exec") spoil(object + size), execl("/bin/echo", "echo", "escaped", NULL);
    HARM("before-crash") spoil(object + size), escape(), raise(SIGSEGV);
    HARM("before-kill") spoil(object + size), escape(), raise(SIGKILL);
    HARM("in-silence") for (spoil(object + size);;) pause();
    HARM("in-a-spin") for (spoil(object + size);;) {}

    HARM("code") protect(unused, PROT_READ | PROT_WRITE | PROT_EXEC), spoil((char *)unused), protect(unused, PROT_READ | PROT_EXEC);
    HARM("code-of-library") pwrite(open("/proc/self/mem", O_RDWR), "x", 1, (off_t)strfry);
    HARM("relocation") protect(relocation, PROT_READ | PROT_WRITE), spoil(relocation + 7), protect(relocation, PROT_READ);
    escape();
    return 0;
}
