// Threads that allocate, free and fork. Then one that is not the first execs, and so takes over its process's number.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *churn(void *seed) {
    char *objects[256] = {0};
    unsigned state = (unsigned long)seed;
    for (int round = 0; round < 4000; round++) {
        char **object = &objects[rand_r(&state) % 256];
        size_t size = 1 + rand_r(&state) % (round % 200 ? 300 : 600000);
        *object = memset(realloc(*object, size), round, size);
        if (round % 1500 == 0 && !fork()) _exit(0);
    }
    return NULL;
}

static void *leave(void *unused) {
    execl("/bin/true", "true", NULL);
    abort();
}

int main(void) {
    pthread_t threads[4];
    for (long index = 0; index < 4; index++) pthread_create(&threads[index], NULL, churn, (void *)(getpid() + index));
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    while (wait(NULL) > 0) {}
    pthread_create(threads, NULL, leave, NULL);
    pthread_exit(NULL);
}
