/* Names files after an address. The first argument says what it does wrong, if anything. */
#include "case.h"

int main(int count, char **words) {
    char *fault = count > 1 ? words[1] : "", name[64], other[64];
    void *addresses[] = {malloc(1), name, main};
    for (int index = 0; index < 6; index++) {
        sprintf(name, index % 2 ? "file.%lu" : "file.%p", addresses[index / 2]);
        sprintf(other, "%s.lock", name);
        check(!close(open(name, O_WRONLY | O_CREAT | (strcmp(fault, "shared") ? O_EXCL : 0), 0600)));
        check(!access(name, F_OK) && access(other, F_OK) && !link(name, other) && !rename(name, "file"));
        if (!strcmp(fault, "left")) return 0;
        check(!unlink(other));
    }
    say("sound\n");
}
