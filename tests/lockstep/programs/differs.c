/* Says WORD, or does STUCK for ever and never gets that far. */
#include "case.h"

int main(void) {
    say("before\n");
#ifdef STUCK
    for (;;) STUCK;
#endif
    say("the word is %s\n", WORD);
}
