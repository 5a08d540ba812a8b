/* Times three workloads, plain and in each kind of section. The contenders come in random order, and each line of
 * output is "workload contender nanoseconds". Usage: reset ROUNDS */
#define OPENSSL_API_COMPAT 10100
#include "host.h"
#include <cordon_reset_tm.h>
#include <openssl/aes.h>
#include <openssl/dsa.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>

#define SAFE __attribute__((transaction_safe, noinline))
#define PURE __attribute__((transaction_pure, noinline))

static struct state {
    int queens[8], solutions;
    unsigned char block[16], signature[128];
} state;

SAFE static void empty(void *state) {}

SAFE static void place(struct state *state, int row) {
    state->solutions += row == 8;
    for (int column = 0; row < 8 && column < 8; column++) {
        int above = 0;
        for (; above < row; above++) {
            int apart = state->queens[above] - column;
            if (apart == 0 || apart == row - above || apart == above - row)
                break;
        }
        if (above == row)
            state->queens[row] = column, place(state, row + 1);
    }
}

SAFE static void nqueens(void *argument) {
    struct state *state = argument;
    state->solutions = 0;
    place(state, 0);
}

static DSA *key;

PURE static void seal(struct state *state) {
    unsigned char secret[16], iv[16];
    assert(getrandom(secret, 16, 0) == 16 && getrandom(iv, 16, 0) == 16);
    AES_KEY schedule;
    AES_set_encrypt_key(secret, 128, &schedule);
    AES_cfb128_encrypt(state->block, state->block, 16, &schedule, iv, &(int){0}, AES_ENCRYPT);
    assert(DSA_sign(0, state->block, 16, state->signature, &(unsigned){0}, key) == 1);
}

SAFE static void encrypt_and_sign(void *state) { seal(state); }

static cordon_reset_tm_section *workload;
static int resets_due;

PURE static void maybe_reset(void) {
    if (resets_due)
        resets_due--, reset();
}

static void section(void *state, void *argument) { workload(state), maybe_reset(); }
SAFE static void tm_section(void *state) { workload(state), maybe_reset(); }

static void plain(void) { workload(&state); }
static void explicit(void) { assert(cordon_reset_atomic(section, &state, sizeof state, 0, 0) == 0); }
static void transaction(void) { assert(cordon_reset_transaction(tm_section, &state, 0) == 0); }
static void retried(void) { resets_due = 1, explicit(); }
static void cancelled(void) { resets_due = 1, transaction(); }
static void system_call(void) { syscall(SYS_getppid); }

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void measure(const char *name, cordon_reset_tm_section *it, int calls, int rounds) {
    static const struct { const char *name; void (*run)(void); } contenders[] = {
        {"plain", plain}, {"explicit", explicit}, {"transaction", transaction},
        {"retried", retried}, {"cancelled", cancelled}, {"call", system_call},
    };
    workload = it;
    for (int turn = 0; turn < rounds * 6; turn++) {
        int next = random() % 6;
        contenders[next].run();
        double start = nanoseconds();
        for (int call = 0; call < calls; call++)
            contenders[next].run();
        printf("%s %s %f\n", name, contenders[next].name, (nanoseconds() - start) / calls);
    }
}

int main(int argc, char **argv) {
    become_host();
    key = DSA_new();
    assert(DSA_generate_parameters_ex(key, 1024, 0, 0, 0, 0, 0) && DSA_generate_key(key));
    measure("empty", empty, 1000, atoi(argv[1]));
    measure("nqueens", nqueens, 1, atoi(argv[1]));
    assert(state.solutions == 92);
    measure("encrypt-and-sign", encrypt_and_sign, 1, atoi(argv[1]));
}
