/* Clones itself after OpenSSL has seeded, and prints what each of its generators gives next.
 *
 * OpenSSL notices a fork by its process id, and reseeds from the kernel. This program keeps the id and freezes the
 * kernel's generator, so that to OpenSSL a fork is just like a snapshot of a guest whose kernel misses the restore. */
#include "host.h"
#include <openssl/rand.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>

pid_t getpid(void) { return 1; }
int getentropy(void *bytes, size_t length) { return memset(bytes, 7, length), 0; }

static void *draw(void *out) {
    assert(RAND_bytes(out, 8) == 1 && RAND_priv_bytes((unsigned char *)out + 8, 8) == 1);
    return out;
}

int main(void) {
    become_host();
    uint64_t drawn[4];
    draw(drawn);
    for (int clone = 0; clone < 3; clone++) {
        reset();
        if (fork() == 0) {
            pthread_t thread;
            draw(drawn);
            pthread_create(&thread, 0, draw, drawn + 2);
            pthread_join(thread, 0);
            printf("%lx %lx %lx %lx\n", drawn[0], drawn[1], drawn[2], drawn[3]);
            return 0;
        }
        int status;
        assert(wait(&status) > 0 && status == 0);
    }
}
