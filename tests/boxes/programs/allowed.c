/* Uses what debuggers, runtimes and programs with sandboxes of their own need, all of which a box must allow. */
#define _GNU_SOURCE
#include <assert.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *nothing(void *unused) { return unused; }

int main(void) {
    pthread_t thread;
    assert(pthread_create(&thread, 0, nothing, 0) == 0 && pthread_join(thread, 0) == 0);
    assert(memfd_create("m", 0) >= 0);
    assert(personality(ADDR_NO_RANDOMIZE) >= 0);
    assert(syscall(SYS_userfaultfd, 1 /* UFFD_USER_MODE_ONLY */) >= 0);

    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}) == 0);

    pid_t child = fork();
    if (child == 0) pause();
    assert(ptrace(PTRACE_SEIZE, child, 0, 0) == 0);
    assert(kill(child, SIGKILL) == 0 && waitpid(child, 0, 0) == child);
    return 0;
}
