/* Locks with priority inheritance: contended, timed, left by an owner that dies, and waited for by way of a requeue. */
#include "case.h"

#include <linux/futex.h>

static struct {
    pthread_mutex_t lock;
    unsigned long order;
    atomic_int total, is_held, word, plain;
} *all;

static void *contend(void *who) {
    for (int round = 0; round < 20; round++) {
        if (round % 2 || pthread_mutex_trylock(&all->lock)) check(!pthread_mutex_lock(&all->lock));
        all->total++, all->order = 31 * all->order + (long)who;
        usleep(100);
        check(!pthread_mutex_unlock(&all->lock));
    }
    return 0;
}

static void *die_with_it(void *unused) {
    check(!pthread_mutex_lock(&all->lock));
    all->is_held = 1;
    while (!(*(atomic_int *)&all->lock & FUTEX_WAITERS) || all->is_held == 1) usleep(500);
    usleep(5000);
    return unused;
}

/* Sees each value that the kernel leaves in the lock. */
static void *look_on(void *unused) {
    while (all->is_held) all->order += *(atomic_int *)&all->lock, sched_yield();
    return unused;
}

static void *wait_for_requeue(void *unused) {
    check(!syscall(SYS_futex, &all->plain, FUTEX_WAIT_REQUEUE_PI, 0, 0, &all->word));
    say("= the waiter owns it: %d\n", (all->word & FUTEX_TID_MASK) == gettid());
    check(!syscall(SYS_futex, &all->word, FUTEX_UNLOCK_PI));
    return unused;
}

int main(void) {
    pthread_mutexattr_t kind;
    all = shared(4096, -1);
    pthread_mutexattr_init(&kind), pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED), pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    check(!pthread_mutex_init(&all->lock, &kind));

    pid_t child = fork();
    if (!child) _exit(!!contend((void *)1));
    pthread_t other = start(contend, 2);
    contend((void *)3), pthread_join(other, 0), check(!status_of(child));
    say("= %d rounds\n", all->total);

    other = start(die_with_it, 0);
    while (!all->is_held) usleep(500);
    pthread_t onlooker = start(look_on, 0);
    struct timespec soon;
    clock_gettime(CLOCK_REALTIME, &soon);
    say("= timed: %d\n", pthread_mutex_timedlock(&all->lock, &soon));
    all->is_held = 2;
    say("= the owner died: %d\n", pthread_mutex_lock(&all->lock));
    all->is_held = 0;
    pthread_join(other, 0), pthread_join(onlooker, 0);

    for (int is_taken = 0; is_taken < 2; is_taken++) {
        all->word = is_taken ? gettid() : 0;
        other = start(wait_for_requeue, 0);
        while (!syscall(SYS_futex, &all->plain, FUTEX_CMP_REQUEUE_PI, 1, 1, &all->word, 0)) usleep(500);
        if (is_taken) check(all->word & FUTEX_WAITERS && !syscall(SYS_futex, &all->word, FUTEX_UNLOCK_PI));
        pthread_join(other, 0);
    }
    say("%lx\n", all->order);
}
