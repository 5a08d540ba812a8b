/* Says WORD, or with STUCK, never gets that far. */
#include "case.h"

int main(void) {
    say("before\n");
#ifdef STUCK
    for (;;);
#endif
    say("the word is %s\n", WORD);
}
