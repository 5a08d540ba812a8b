/* Draws from OpenSSL's generators, in a thread and a child too. With an argument, it then enciphers an address. */
#include "case.h"
#include <openssl/rand.h>

static void *draw(void *secret) {
    uintptr_t pad[2];
    check(RAND_bytes((void *)&pad[0], 8) == 1 && RAND_priv_bytes((void *)&pad[1], 8) == 1 && pad[0] != pad[1]);
    say("%016lx\n", pad[0] ^ pad[1] ^ (uintptr_t)secret);
    return 0;
}

int main(int count, char **words) {
    pthread_t thread;
    if (count > 1) return !draw(malloc(1));
    draw(0);
    check(!pthread_create(&thread, 0, draw, 0) && !pthread_join(thread, 0));
    if (fork()) wait(0);
    draw(0);
}
