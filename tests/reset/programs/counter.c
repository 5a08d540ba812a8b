/* The paper's experiment: four rounds that each count 100, with a pause in the third.
 * Usage: counter plain|explicit|transaction */
#include "waiting.h"
#include <cordon_reset_tm.h>
#include <string.h>

static const char *kind;
static int counter;

__attribute__((transaction_pure)) static void print(const char *what, int count) { printf("%s %d, ", what, count); }
__attribute__((transaction_pure)) static void pause_here(void) { await_message(kind, (char[64]){0}); }

__attribute__((transaction_safe)) static void count(void *unused) {
    print("START", counter);
    for (int i = 0; i < 100; i++)
        ++counter;
    if (counter == 300)
        pause_here();
    print("END", counter);
}

static void section(void *state, void *unused) { count(0); }

int main(int argc, char **argv) {
    kind = argv[1];
    for (int round = 0; round < 4; round++)
        if (strcmp(kind, "plain") == 0)
            count(0);
        else if (strcmp(kind, "explicit") == 0 ? cordon_reset_atomic(section, &counter, sizeof counter, 0, 0)
                                               : cordon_reset_transaction(count, 0, 0))
            return 1;
    puts("");
}
