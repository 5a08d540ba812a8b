/* Has 300 children at once. Given an argument, the last of them overflows an object before it prints. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    int ends[2];
    pipe(ends);
    for (int child = 1; child <= 300; child++) {
        if (fork()) continue;
        close(ends[1]);
        if (child < 300) _exit(read(ends[0], &child, 1));
        memset(malloc(16), 'x', count > 1 ? 17 : 16);
        _exit(write(1, "all there\n", 10) < 0);
    }
    wait(0);
    close(ends[1]);
    while (wait(0) > 0) {}
}
