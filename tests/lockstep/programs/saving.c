/* Saves a page that holds a pointer and a checksum of it. The first argument says what it does wrong, if anything. */
#include "case.h"
#include <sys/sendfile.h>
#include <sys/uio.h>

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
    if (file != 1) {
        static char copy[sizeof page];
        int saved = open("data", O_RDONLY);
        char *mapped = mmap(0, sizeof page, PROT_READ, MAP_SHARED, saved, 0);
        struct iovec halves[] = {{copy, 13}, {copy + 13, sizeof copy - 13}};
        check(readv(saved, halves, 2) == sizeof page);
        if (!strcmp(fault, "reread")) write(1, copy, 16);
        if (!strcmp(fault, "mapped")) write(1, mapped, 16);
        check(!memcmp(copy, &page, sizeof page) && !memcmp(mapped, &page, sizeof page));
        page.next = malloc(1);
        check(pwrite(file, &page, sizeof page, 0) > 0 && !memcmp(mapped, &page, sizeof page));
        check(sendfile(1, saved, &(off_t){0}, 16) < 0);
    }
    say("saved\n");
}
