/* Long enough for `rep movsb`, where the processor favours that. */
#include "case.h"

char source[1 << 16], target[1 << 16];

int main(int count, char **words) {
    target[30000] = RIGHT;
    announce(target + 30000);
    memcpy(target, source, 30000 + count); /* CULPRIT */
}
