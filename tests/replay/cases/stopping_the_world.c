/* A task that shares the program's memory stops its threads with ptrace and reads their registers, as leak checkers do. */
#include "case.h"

#include <elf.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>

static atomic_int counting, reading, may_attach, is_done;
static atomic_long count;
static int ends[2];
static char byte, stack[1 << 16];

static void *count_up(void *unused) {
    for (counting = gettid(); !is_done;) count++, usleep(100);
    return unused;
}

static void *read_a_byte(void *unused) {
    reading = gettid();
    check(read(ends[0], &byte, 1) == 1);
    return unused;
}

static int attach(pid_t thread) {
    int status;
    check(!ptrace(PTRACE_ATTACH, thread, 0, 0) && waitpid(thread, &status, __WALL) == thread);
    return status;
}

static int stop_the_world(void *unused) {
    struct user_regs_struct general, set;
    struct iovec vector = {&set, 800};
    while (!may_attach) usleep(100);
    say("= stopped with %x\n", attach(counting));
    long seen = count;
    check(ptrace(PTRACE_ATTACH, counting, 0, 0) && errno == EPERM && ptrace(PTRACE_GETREGS, reading, 0, &set) && errno == ESRCH);
    do {
        usleep(5000), attach(reading);
        check(!ptrace(PTRACE_GETREGS, reading, 0, &general) && !ptrace(PTRACE_GETREGSET, reading, NT_PRSTATUS, &vector));
        check(!ptrace(PTRACE_DETACH, reading, 0, 0));
    } while (general.rsi != (long)&byte);
    say("= %d %zu, stayed stopped: %d\n", memcmp(&general, &set, sizeof set), vector.iov_len, count == seen);
    say("%llx %ld\n", general.rsp, seen);
    /* The thread that is still attached goes on when its tracer ends. */
    return !!unused;
}

int main(void) {
    check(!pipe(ends));
    pthread_t threads[] = {start(count_up, 0), start(read_a_byte, 0)};
    while (!counting || !reading) usleep(100);
    int status, tracer = clone(stop_the_world, stack + sizeof stack, CLONE_VM | CLONE_FILES | CLONE_UNTRACED, 0);
    prctl(PR_SET_PTRACER, tracer);
    may_attach = 1;
    check(waitpid(tracer, &status, __WALL) == tracer && !status && write(ends[1], "x", 1) == 1);
    is_done = 1;
    pthread_join(threads[0], 0), pthread_join(threads[1], 0);
}
