/* Uses the heap soundly, as its seed says, and then overflows one object. All that it prints afterwards begins with '!'. */
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OBJECTS = 64 };
static struct { char *at; size_t size; } objects[OBJECTS];

static size_t below(size_t limit) {
    return random() % limit;
}

static void replace(int index) {
    size_t size = below(2ul << below(21));
    void *old = objects[index].at, *new = 0;
    switch (below(5)) {
    case 0: new = realloc(old, ++size), old = 0; break;
    case 1: new = calloc(size, 1); break;
    case 2: posix_memalign(&new, 8ul << below(12), size); break;
    default: new = malloc(size);
    }
    free(old);
    objects[index].at = new, objects[index].size = size;
    if (size) objects[index].at[size - 1] = 1;
}

static void *misbehave(void *unused) {
    int victim = below(OBJECTS);
    /* No byte of a canary is ASCII. */
    memset(objects[victim].at + objects[victim].size, below(128), below(2) ? 1 : 1 + below(64));
    if (!below(3)) replace(victim);
    for (int steps = below(20); steps--;) replace(below(OBJECTS));
    for (int lines = 1 + below(3); lines--;) write(1 + below(2), "!escaped\n", 9);
    return unused;
}

int main(int count, char **arguments) {
    srandom(atoi(arguments[1]));
    for (int index = 0; index < OBJECTS; index++) replace(index);
    for (int steps = below(200); steps--;) {
        replace(below(OBJECTS));
        if (!below(20)) write(1, "sound\n", 6), usleep(200);
    }
    pthread_t thread;
    if (below(4)) misbehave(0);
    else pthread_create(&thread, 0, misbehave, 0), pthread_join(thread, 0);
    return 0;
}
