/* Process 1 of every guest. It mounts the disk, runs what cordon sends, and reaps orphans.
 *
 * It is a convenience and no part of the defence: cordon believes nothing that it says. */
#include <linux/prctl.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/wait.h>

#include "commands.h"
#include "system.h"

/* When what is still running will be killed, once the machine has been asked to halt. */
static int64_t deadline = INT64_MAX;

static void halt(int32_t grace) {
    if (deadline == INT64_MAX) {
        sys(kill, -1, SIGTERM);
        sys(kill, -1, SIGCONT);
    }
    if (milliseconds() + grace < deadline) deadline = milliseconds() + grace;
}

/* Init listens on, since a replay can be brought to life from here too. */
static void finish_halting(void) {
    let_sockets_drain();
    put_disk_away();
    tell(HALT, 0, 0, NULL, 0);
    deadline = INT64_MAX;
}

static bool is_still;

/* Keeps every other task off the processor until the next message, so that the disk falls idle and can be saved. */
static void hold_still(int wire) {
    sys(sched_setscheduler, 0, SCHED_FIFO, &(int){99});
    tell(STILL, 0, 0, NULL, 0);
    while (!sys(poll, (&(struct pollfd){wire, POLLIN, 0}), 1, 0)) {}
    is_still = true;
}

/* A seed comes first, or a program could draw bytes that each clone of the machine draws too. */
static void let_others_run(const struct message *message) {
    if (message->kind == WAKE) reseed(message->wake.seed);
    if (message->kind == READY && message->length) reseed(message->seed);
    if (is_still) sys(sched_setscheduler, 0, SCHED_NORMAL, &(int){0});
    is_still = false;
}

static void hear(struct message *message, int wire) {
    let_others_run(message);
    switch (message->kind) {
    case WAKE:
        deadline = INT64_MAX;
        forsake_commands(message->wake.kept);
        wake(&message->wake);
        return tell(READY, 0, 0, NULL, 0);
    case STILL:
        return hold_still(wire);
    case READY:
        return;
    case HALT:
        return halt(message->number);
    default:
        return obey(message);
    }
}

static int watch_for(int signal) {
    return sys(signalfd4, -1, &(uint64_t){1ULL << (signal - 1)}, sizeof(uint64_t), O_NONBLOCK | O_CLOEXEC);
}

static void take_signals(int watch) {
    char signal[128];
    while (sys(read, watch, signal, sizeof signal) > 0) {}
}

/* Returns whether any process is left. */
static bool reap(int children) {
    take_signals(children);
    int pid, status;
    while ((pid = sys(wait4, -1, &status, WNOHANG)) > 0) note_exit(pid, status);
    return pid != -ECHILD;
}

_Noreturn void init(void) {
    sys(umask, 0);
    sys(prctl, PR_SET_NAME, "cordon-init");
    boot();
    int wire = open_link();
    if (wire < 0) give_up("the kernel has no driver virtio_net, or no packet sockets");
    uint64_t all = ~0ULL;
    sys(rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all);
    int children = watch_for(SIGCHLD), reads = watch_for(SIGIO);
    tell(READY, 0, 0, NULL, 0);

    static struct pollfd interests[3 + MOST_COMMANDS * STREAMS];
    interests[0] = (struct pollfd){wire, POLLIN, 0};
    for (;;) {
        bool naps = is_any_sipping();
        /* Any signal wakes all who poll a signalfd, so in a nap the end of a command waits too. */
        interests[1] = (struct pollfd){naps ? -1 : children, POLLIN, 0};
        interests[2] = (struct pollfd){naps ? -1 : reads, POLLIN, 0};
        sys(poll, interests, 3 + list_interests(interests + 3), naps ? 4 : deadline == INT64_MAX ? -1 : 20);
        if (interests[2].revents) take_signals(reads);
        for (struct message *message; (message = receive());) hear(message, wire);
        if (deadline != INT64_MAX && milliseconds() >= deadline) sys(kill, -1, SIGKILL);
        bool is_in_use = reap(children);
        is_in_use |= move_streams();
        if (!is_in_use && deadline != INT64_MAX) finish_halting();
    }
}
