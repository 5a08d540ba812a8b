/* A program's own seccomp filter refuses, traps and kills. */
#include "case.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#define ON(call, verdict) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, verdict)

static void trapped(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = 1000 + info->si_syscall + info->si_errno;
}

int main(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_ABS, 0), ON(SYS_getppid, SECCOMP_RET_ERRNO | 5), ON(SYS_getuid, SECCOMP_RET_TRAP | 7),
        ON(SYS_getgid, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = trapped, .sa_flags = SA_SIGINFO}, 0);
    syscall(SYS_getppid), syscall(SYS_getppid);
    check(!prctl(PR_SET_DUMPABLE, 0) && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    check(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}));
    check(syscall(SYS_getppid) == -1 && errno == 5);
    say("= %ld %d\n", syscall(SYS_getuid), prctl(PR_GET_DUMPABLE));
    syscall(SYS_getgid);
}
