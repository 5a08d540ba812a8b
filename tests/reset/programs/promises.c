/* Each function checks one promise of cordon_reset.h. Usage: promises NAME */
#define _GNU_SOURCE
#include "host.h"
#include <cordon_reset.h>
#include <errno.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static uint64_t generation(void) {
    uint64_t now;
    assert(cordon_reset_generation(&now) == 0);
    return now;
}

static void in_child(void (*check)(void)) {
    /* Not fork(), so that no handler of libc's can help. */
    int status, child = syscall(SYS_fork);
    if (child == 0)
        check(), _exit(0);
    assert(waitpid(child, &status, 0) == child && status == 0);
}

static void count(void *state, void *argument) { ++*(uint64_t *)state; }
static void copy_seed(void *value, const uint8_t *seed, void *argument) { memcpy(value, seed, 8); }
static void take(void *value, void *out) { *(uint64_t *)out = ++*(uint64_t *)value; }

static cordon_reset_cell *cell;

static uint64_t nonce(void) {
    uint64_t taken;
    assert(cordon_reset_cell_with(cell, take, &taken) == 0);
    return taken;
}

static void no_calls(void) {
    uint64_t before = generation(), counter = 0, first = nonce();
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    assert(cordon_reset_atomic(count, &counter, sizeof counter, 0, 0) == 0 && counter == 1 && nonce() == first + 1);
    reset();
    assert(generation() != before && generation() == page->generation);
    syscall(SYS_exit, 0);
}

static void count_and_reset(void *state, void *runs) {
    ((char *)state)[9999]++, ++*(int *)runs;
    reset();
}

static void bounded(void) {
    static char state[10000];
    int runs = 0;
    assert(cordon_reset_atomic(count_and_reset, state, sizeof state, &runs, 3) == -EAGAIN && runs == 3);
    assert(cordon_reset_atomic(count_and_reset, state, sizeof state, &runs, 0) == -EAGAIN);
    assert(runs == 3 + CORDON_RESET_ATTEMPTS && state[9999] == 0);
    assert(cordon_reset_atomic(0, 0, 0, 0, 0) == -EINVAL && cordon_reset_atomic(count, 0, 8, 0, 0) == -EINVAL);
}

static uint64_t parents_generation, parents_nonce;
static _Atomic int is_held;

static void grandchild(void) { assert(generation() != parents_generation && nonce() != parents_nonce + 1); }

static void child(void) {
    grandchild();
    parents_generation = generation(), parents_nonce = nonce();
    assert(nonce() == ++parents_nonce);
    in_child(grandchild);
}

static void hold(void *value, void *argument) {
    for (is_held = 1; is_held;)
        usleep(1000);
}

static void *holder(void *argument) { return cordon_reset_cell_with(cell, hold, 0), argument; }

static void forks(void) {
    parents_generation = generation(), parents_nonce = nonce();
    in_child(child);
    pthread_t thread;
    pthread_create(&thread, 0, holder, 0);
    while (!is_held)
        usleep(1000);
    in_child(child);
    is_held = 0;
    pthread_join(thread, 0);
    assert(generation() == parents_generation && nonce() == parents_nonce + 1);
}

enum { THREADS = 4, ROUNDS = 50000 };
static uint64_t nonces[THREADS * ROUNDS];
static _Atomic int working = THREADS;

static void *worker(void *out) {
    uint64_t counter = 0;
    for (int round = 0; round < ROUNDS; round++) {
        assert(cordon_reset_atomic(count, &counter, sizeof counter, 0, -1) == 0);
        while (cordon_reset_cell_with(cell, take, (uint64_t *)out + round) == -EAGAIN) {}
        assert(generation() % 0x100000001 == 1);
    }
    assert(counter == ROUNDS);
    working--;
    return out;
}

static int compare(const void *a, const void *b) { return memcmp(a, b, 8); }

static void threads(void) {
    pthread_t thread;
    for (int i = 0; i < THREADS; i++)
        pthread_create(&thread, 0, worker, nonces + i * ROUNDS);
    while (working)
        reset(), usleep(20);
    qsort(nonces, THREADS * ROUNDS, 8, compare);
    for (int i = 1; i < THREADS * ROUNDS; i++)
        assert(nonces[i] != nonces[i - 1]);
}

static void watch(void) {
    struct pollfd told = {cordon_reset_watch(), POLLIN};
    for (int round = 0; round < 2; round++) {
        uint64_t heard;
        assert(told.fd >= 0 && poll(&told, 1, 150) == 0);
        reset();
        assert(poll(&told, 1, -1) == 1 && read(told.fd, &heard, 8) == 8 && heard == page->generation);
    }
    close(told.fd);
    while (system("test $(ls /proc/$PPID/task | wc -l) = 1"))
        usleep(10000);
}

static void no_source(void) {
    uint64_t counter = 0;
    page->flags = 0;
    assert(cordon_reset_generation(&counter) == -ENODEV && cordon_reset_watch() == -ENODEV);
    assert(cordon_reset_atomic(count, &counter, sizeof counter, 0, 0) == -ENODEV);
    assert(cordon_reset_cell_with(cell, take, &counter) == -ENODEV && counter == 0);
    page->flags = 1 << 8;
    assert(generation() == 1);
}

int main(int argc, char **argv) {
    become_host();
    cell = cordon_reset_cell_new(8, copy_seed, 0);
#define PROMISE(name) \
    if (!strcmp(argv[1], #name)) \
        return name(), cordon_reset_cell_free(cell), 0;
    PROMISE(no_calls) PROMISE(bounded) PROMISE(forks) PROMISE(threads) PROMISE(watch) PROMISE(no_source)
    return 2;
}
