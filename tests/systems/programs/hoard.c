/* hoard N: uses N MiB of memory. */
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    size_t size = (size_t)atoi(argv[1]) << 20;
    return !memset(malloc(size), 1, size);
}
