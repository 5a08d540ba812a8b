/* Waits for a signal in a loop with no call, and says what came. The first argument says from where. */
#include "case.h"

static volatile sig_atomic_t count, code, is_own;
static int token;

static void handle(int signal, siginfo_t *info, void *context) {
    code = info->si_code;
    is_own = info->si_value.sival_ptr == &token;
    count++;
}

static void *set_later(void *unused) { usleep(1000), count = 3; }

int main(int argc, char **words) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = handle, .sa_flags = SA_SIGINFO}, 0);
    if (!strcmp(words[1], "child") && !fork()) {
        for (;;) usleep(30000), kill(getppid(), SIGUSR1);
    } else if (!strcmp(words[1], "timer")) {
        timer_t timer;
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value.sival_ptr = &token};
        check(timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer) == 0);
        check(timer_settime(timer, 0, &(struct itimerspec){{0, 20000000}, {0, 20000000}}, 0) == 0);
    } else if (!strcmp(words[1], "thread")) {
        start(set_later, 0);
    } else if (!strcmp(words[1], "outside")) {
        say("waiting\n");
    }
    while (count < 3);
    say("code %d, own value %d\n", code, is_own);
}
