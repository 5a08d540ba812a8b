/* Picks trees, in a number of rounds that makes no system call. One tree, by chance, is felled. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

long apples, felled = -1;

static long pick(long tree) {
    long crop = tree % 7; /* PICK */
    return crop;
}

static void rest(void) {
    printf("%ld\n", felled); /* REST */
}

int main(int count, char **words) {
    long trees = atol(words[1]);
    unsigned short luck;
    if (getentropy(&luck, sizeof luck)) return 1;
    for (long tree = 0; tree < trees; tree++) {
        if (tree == trees / 2 + luck % 100)
            felled = tree; /* FELL */
        apples += pick(tree) + 1; /* GATHER */
    }
    rest();
    return count > 2 ? *(volatile int *)0 : 0; /* CRASH */
}
