/* What every case includes. The harness, in ../main.rs, says what a case is. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define say(...) dprintf(1, __VA_ARGS__)
#define check(condition) \
    ((condition) ? (void)0 : (dprintf(2, "line %d: %s (%s)\n", __LINE__, #condition, strerror(errno)), _exit(99)))

/* Differs from run to run. */
static inline long chance(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static inline void every(long microseconds, void (*handler)(int)) {
    struct timeval period = {0, microseconds};
    if (handler) check(sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler}, 0) == 0);
    check(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, 0) == 0);
}

/* From the kernel, so that no other task has taken the turn first. */
static inline void signal_after(long milliseconds, int signal) {
    timer_t timer;
    check(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal}, &timer));
    check(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, milliseconds * 1000000}}, 0));
}

static inline void *shared(size_t size, int fd) {
    void *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    check(memory != MAP_FAILED);
    return memory;
}

static inline pthread_t start(void *(*work)(void *), long argument) {
    pthread_t thread;
    check(pthread_create(&thread, 0, work, (void *)argument) == 0);
    return thread;
}

static inline int status_of(pid_t child) {
    int status;
    check(waitpid(child, &status, WUNTRACED) == child);
    return status;
}
