/* Saves a page that holds a pointer and a checksum of it. The first argument says what it does wrong, if anything. */
#include "case.h"

int main(int count, char **words) {
    char *fault = count > 1 ? words[1] : "";
    static struct { uint32_t sum; void *next; char text[4080]; } page;
    page.next = malloc(1);
    page.sum = ((uintptr_t)page.next >> 36) * 0x01010101;
    if (!strcmp(fault, "spelt")) sprintf(page.text, "%p", page.next);
    if (!strcmp(fault, "computed")) page.next = 0;
    umask(0);
    int file = strcmp(fault, "sent") ? creat("data", strcmp(fault, "public") ? 0600 : 0644) : 1;
    check(write(file, &page, strcmp(fault, "short") ? sizeof page : 16) > 0);
    say("saved\n");
}
