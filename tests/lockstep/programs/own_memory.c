/* Uses what the kernel keeps or says of its addresses, without showing any. */
#include "case.h"
#include <sys/epoll.h>
#include <sys/shm.h>

static void handle(int signal) {}

int main(void) {
    int ends[2], poller = epoll_create1(0), *kept = malloc(4);
    struct epoll_event event = {EPOLLOUT, {.ptr = kept}};
    check(!pipe(ends) && !epoll_ctl(poller, EPOLL_CTL_ADD, ends[1], &event));
    event.data.ptr = 0;
    check(epoll_wait(poller, &event, 1, 0) == 1 && event.data.ptr == kept);
    check(signal(SIGUSR1, handle) == SIG_DFL && signal(SIGUSR1, SIG_IGN) == handle);

    pthread_attr_t attributes;
    char *stack;
    size_t size;
    check(!pthread_getattr_np(pthread_self(), &attributes) && !pthread_attr_getstack(&attributes, (void **)&stack, &size));
    check(stack < (char *)&size && (char *)&size < stack + size);

    /* Each variant's child must store to that variant's copy. */
    int segment = shmget(IPC_PRIVATE, 4096, 0600);
    void **anonymous = shared(4096, -1), **attached = shmat(segment, 0, 0);
    if (!fork()) *anonymous = *attached = kept, _exit(0);
    check(wait(0) > 0 && *anonymous == kept && *attached == kept && !shmdt(attached) && !shmctl(segment, IPC_RMID, 0));

    for (int round = 0; round < 200; round++) {
        char file[] = "fileXXXXXX.tmp", folder[] = "folderXXXXXX";
        check(!close(mkstemps(file, 4)) && !unlink(file) && !rmdir(mkdtemp(folder)));
    }
    say("sound\n");
}
