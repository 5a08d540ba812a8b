#include "case.h"

char target[1 << 16];

int main(void) {
    char *at = target;
    long length = sizeof target;
    target[30000] = RIGHT;
    announce(target + 30000);
    __asm__ volatile("rep stosb" : "+D"(at), "+c"(length) : "a"(0) : "memory"); /* CULPRIT rep stos */
}
