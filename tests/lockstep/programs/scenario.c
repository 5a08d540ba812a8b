/* One expiry of a timer on processor time, which this build has in the stretch that EXPIRES names: 1 before the first
   call, 2 between the calls, and 0 never. */
#include "case.h"

static void expired(int signal) { write(1, "signal\n", 7); }

/* Many times longer than the timer. */
static void stretch(int number) {
    for (volatile long left = number == EXPIRES ? 400000000 : 0; left; left--);
}

int main(void) {
    signal(SIGVTALRM, expired);
    check(setitimer(ITIMER_VIRTUAL, &(struct itimerval){{0, 0}, {0, 20000}}, 0) == 0);
    stretch(1);
    write(1, "first\n", 6);
    stretch(2);
    write(1, "second\n", 7);
}
