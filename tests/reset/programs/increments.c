/* Increments a variable of each kind in a transaction that one reset interrupts, and prints them. */
#include "host.h"
#include <cordon_reset_tm.h>

typedef int vector __attribute__((vector_size(16)));

char u1;
short u2;
int u4;
long u8;
float f;
double d;
long double e;
vector m128;

__attribute__((transaction_pure)) static void reset_once(void) {
    static int resets;
    if (resets++ == 0)
        reset();
}

__attribute__((transaction_safe)) static void increment(void *unused) {
    u1++, u2++, u4++, u8++, f++, d++, e++, m128++;
    reset_once();
}

int main(void) {
    become_host();
    assert(cordon_reset_transaction(increment, 0, 0) == 0);
    printf("%d %d %d %ld %g %g %Lg %d\n", u1, u2, u4, u8, f, d, e, m128[0]);
}
