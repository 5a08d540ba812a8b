/* Real-time signals that arrive during a computation keep their order and their details. */
#include "case.h"

static volatile long count, received;

static void handler(int signal, siginfo_t *info, void *context) {
    check(info->si_code == SI_QUEUE && info->si_value.sival_int == received++ && info->si_pid != 0);
    say("%ld\n", count);
}

int main(void) {
    sigaction(SIGRTMIN + 3, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, 0);
    if (!fork()) {
        for (int i = 0; i < 30; i++) sigqueue(getppid(), SIGRTMIN + 3, (union sigval){i}), usleep(i % 4 * 100);
        return 0;
    }
    while (received < 30) count++;
}
