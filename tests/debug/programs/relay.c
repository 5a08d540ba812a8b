/* Two threads pass a baton through pipes, and a child process computes meanwhile. */
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int there[2], back[2], baton, heard;

static void *second_runner(void *unused) {
    for (int lap = 0; lap < 50; lap++) {
        if (read(there[0], &heard, sizeof heard) < 0) break; /* HEAR */
        baton = heard + 1; /* PASS */
        if (write(back[1], "", 1) < 0) break;
    }
    return 0;
}

static int spectator(int seat) { return seat != 7; }

int main(void) {
    pthread_t other;
    char nod;
    pid_t child = fork();
    if (child == 0) return spectator(7);
    if (pipe(there) || pipe(back) || pthread_create(&other, 0, second_runner, 0)) return 1;
    for (int lap = 0; lap < 50; lap++)
        if (write(there[1], &baton, sizeof baton) < 0 || read(back[0], &nod, 1) < 0) return 1;
    printf("%d\n", child); /* FINISH */
    return pthread_join(other, 0) || wait(0) < 0;
}
