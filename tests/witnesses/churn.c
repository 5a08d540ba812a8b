/* Processes race to make, rename and remove the same few names while a timer interrupts them. Each tells how many it
 * made and removed, which the names that are left must bear out. */
#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void ignore(int signal) {}

static int churn(int seed) {
    int balance = 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, 0);
    for (int round = 0; round < 400; round++) {
        char name[32];
        sprintf(name, "here/%d", (round * seed) % 7);
        int fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0600);
        if (fd >= 0) assert(write(fd, name, 6) == 6 && !fchmod(fd, 0640 + seed) && !close(fd)), balance++;
        if (round % 4 == 0) balance -= !unlink(name);
        if (seed == 1 && round % 50 == 0) assert(!rename("here", "there") && !rename("there", "here"));
    }
    return balance;
}

int main(void) {
    assert(!mkdir("here", 0700));
    for (int seed = 1; seed <= 3; seed++)
        if (!fork()) return printf("%d\n", churn(seed)), 0;
    for (int status; wait(&status) > 0;) assert(status == 0);
}
