// Waits in a signal handler, below an inlined function, with a second thread and a huge reservation.
#include <csignal>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

char *reservation;

static void handler(int) {
    if (write(1, "", 1) == 1) pause();
    _exit(0);
}

static inline __attribute__((always_inline)) void inlined() {
    raise(SIGUSR1); // INLINED
}

namespace shop {
__attribute__((noinline)) int till(int coins) {
    inlined(); // CALLER
    return coins + getpid();
}
}

static void *sleeper(void *) {
    for (;;) pause();
}

int main(int count, char **) {
    reservation = (char *)mmap(0, 1l << 40, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    reservation[1l << 39] = 42;
    pthread_t thread;
    pthread_create(&thread, 0, sleeper, 0);
    signal(SIGUSR1, handler);
    return shop::till(count) + 1;
}
