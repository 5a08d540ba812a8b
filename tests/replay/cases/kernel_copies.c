/* Data that the kernel copies reaches standard output without ever being in the program. */
#include "case.h"
#include <sys/sendfile.h>

int main(void) {
    int from = open("from", O_RDWR | O_CREAT | O_TRUNC, 0600), to = open("to", O_RDWR | O_CREAT | O_TRUNC, 0600), ends[2];
    check(dprintf(from, "%019ld\n", chance()) == 20 && pipe(ends) == 0);
    for (int round = 0; round < 3; round++) {
        off_t at = 0, again = 0, back = 0;
        check(copy_file_range(from, &at, to, 0, 1 << 30, 0) == 20 && at == 20);
        check(splice(from, &again, ends[1], 0, 20, 0) == 20 && splice(ends[0], 0, to, 0, 20, 0) == 20);
        check(sendfile(1, to, &back, 1000) == 40 * (round + 1));
    }
    check(lseek(from, 10, SEEK_SET) == 10 && splice(from, 0, 1, 0, 10, 0) == 10);
}
