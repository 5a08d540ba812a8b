/* Single-steps each kind of section, and fires resets at chosen instructions: first one at every instruction in turn,
 * and then several at random. Prints each kind's length, and how often it went wrong. Usage: every_point SEED */
#define _GNU_SOURCE
#include "host.h"
#include <cordon_reset_tm.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>

enum { TRAP_FLAG = 0x100, MOST = 3 };

static volatile long steps, fire_at[MOST], stepping;

static void on_step(int signal, siginfo_t *info, void *context) {
    int has_more = 0;
    for (int i = 0; i < MOST; i++) {
        if (fire_at[i] == steps)
            reset();
        has_more |= fire_at[i] > steps;
    }
    greg_t *flags = &((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL];
    *flags = stepping && has_more ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
    steps++;
}

/* The work draws a value as it begins, and uses it as it ends. It is split if the two see different generations. */
static struct work {
    uint64_t drawn, used, count;
} work;

__attribute__((transaction_pure, noinline)) static uint64_t now(void) { return page->generation; }

__attribute__((transaction_safe, noinline)) static void labour(void *state) {
    struct work *work = state;
    work->drawn = now();
    work->count++;
    work->used = now();
}

static void section(void *state, void *argument) { labour(state); }

static void outer(void *state, void *argument) {
    struct work *work = state;
    uint64_t drawn = now();
    assert(cordon_reset_atomic(section, work, sizeof *work, 0, 0) == 0);
    work->drawn = drawn;
    work->used = now();
}

__attribute__((transaction_safe)) static void outer_transaction(void *state) {
    struct work *work = state;
    uint64_t drawn = now();
    if (cordon_reset_transaction(labour, work, 0) == 0)
        work->drawn = drawn;
    work->used = now();
}

static cordon_reset_cell *cell;
static void build(void *value, const uint8_t *seed, void *argument) { *(uint64_t *)value = now(); }
static void spend(void *value, void *argument) { work = (struct work){*(uint64_t *)value, now(), 1}; }

static int plain(void) { return labour(&work), 0; }
static int explicit(void) { return cordon_reset_atomic(section, &work, sizeof work, 0, 0); }
static int nested(void) { return cordon_reset_atomic(outer, &work, sizeof work, 0, 0); }
static int transaction(void) { return cordon_reset_transaction(labour, &work, 0); }
static int nested_transaction(void) { return cordon_reset_transaction(outer_transaction, &work, 0); }
static int cached(void) { return cordon_reset_cell_with(cell, spend, 0); }

/* Whether the work was split, or counted twice. */
static int goes_wrong(int (*run)(void)) {
    assert(run() == 0);
    memset(&work, 0, sizeof work);
    steps = 0, stepping = 1;
    raise(SIGTRAP);
    int failure = run();
    stepping = 0;
    assert(failure == 0);
    return work.drawn != work.used || work.count != 1;
}

static void try(const char *name, int (*run)(void)) {
    for (int i = 0; i < MOST; i++)
        fire_at[i] = i ? -1 : LONG_MAX;
    assert(!goes_wrong(run));
    long length = steps, wrong = 0;
    for (fire_at[0] = 0; fire_at[0] < length; fire_at[0]++)
        wrong += goes_wrong(run);
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < MOST; i++)
            fire_at[i] = random() % (length * (i + 1));
        wrong += goes_wrong(run);
    }
    printf("%s %ld %ld\n", name, length, wrong);
}

int main(int argc, char **argv) {
    become_host();
    srandom(atoi(argv[1]));
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, 0);
    cell = cordon_reset_cell_new(sizeof(uint64_t), build, 0);
    try("plain", plain);
    try("explicit", explicit);
    try("nested", nested);
    try("transaction", transaction);
    try("nested_transaction", nested_transaction);
    try("cell", cached);
}
