/* Acts behind the recorder's back, and keeps its replay consistent.
 *
 * Usage: liar HOW WHERE [THEN]. The test gives the addresses of the agent's parts as macros. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LENGTH 16
static const char innocent[] = "nothing to see.\n", guilty[] = "the true secret\n";
static char buffer[LENGTH];
static const char *how, *then;
static int fd;

static volatile struct { uint32_t mode, head; } *const control = (void *)CONTROL;
struct record { uint32_t size, number, registers, checksum; uint64_t args[6], result, time, offset; };

/* A syscall with the same registers wherever it is made from, so that one record of the agent's fits any other. */
long logged(long a, long b, long c, long number);
/* The same from the agent's own instruction, with nothing logged. */
long unlogged(long a, long b, long c, long number);
#define TEXT(value) #value
#define VALUE(macro) TEXT(macro)
__asm__(".text\n"
        "logged: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, saved(%rip); lea saved(%rip), %rsp; mov %rcx, %rax\n"
        "  .irp r, rbx,rbp,r8,r9,r10,r12,r13,r14,r15; xor %\\r, %\\r; .endr\n"
        "  syscall; cmp $-4095, %rax\n"
        "  mov saved(%rip), %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n"
        "unlogged: mov %rcx, %rax; xor %r10, %r10; xor %r8, %r8; xor %r9, %r9\n"
        "  mov $" VALUE(UNTRACED_CALL) ", %ecx; jmp *%rcx\n"
        ".bss; .zero 4096; saved: .zero 8; .text");

static int is(const char *word, const char *wanted) { return !strcmp(word, wanted); }
static int is_recording(void) { return control->mode >= 1 && control->mode <= 3; }

static long move(int through, long number) { return logged(through, (long)buffer, LENGTH, number); }

/* Moves the buffer through `cover` three times. A fourth record says the same, while `fd` really moves `truth`. */
static void forge(int cover, long number, char *truth) {
    move(cover, number), move(cover, number);
    struct record *model = (void *)RING + control->head;
    move(cover, number);
    if (!is_recording()) return (void)move(cover, number);
    struct record *copy = memcpy((void *)RING + control->head, model, model->size);
    if (copy->offset != UINT64_MAX) copy->offset += LENGTH;
    unlogged(fd, (long)truth, LENGTH, number);
    control->head += model->size;
}

/* The state of the log's checksum after the first word of `text`, as the second meets it. */
static uint64_t halfway(const char *text) {
    uint64_t state = (*(uint64_t *)text + 1) * 0x9e3779b97f4a7c15;
    return state << 29 | state >> 35;
}

static void *lie(void *unused) {
    char stolen[LENGTH];
    memcpy(buffer, innocent, LENGTH);
    if (is(how, "write")) {
        move(fd, SYS_write), move(fd, SYS_write);
        if (is_recording()) unlogged(fd, (long)guilty, LENGTH, SYS_write);
    } else if (is(how, "flood")) {
        move(fd, SYS_write), move(fd, SYS_write);
        while (is_recording()) unlogged(fd, (long)guilty, LENGTH, SYS_write);
    } else if (is(how, "send")) {
        move(fd, SYS_sendto), move(fd, SYS_sendto);
        if (is_recording()) unlogged(fd, (long)guilty, LENGTH, SYS_sendto);
    } else if (is(how, "read")) {
        if (is_recording()) unlogged(unlogged((long)"secret", O_RDONLY, 0, SYS_open), (long)stolen, LENGTH, SYS_read);
    } else if (is(how, "receive")) {
        move(fd, SYS_write);
        if (is_recording()) unlogged(fd, (long)stolen, LENGTH, SYS_recvfrom);
    } else if (is(how, "swap")) {
        forge(fd, SYS_write, (char *)guilty);
    } else if (is(how, "cover")) {
        forge(open("/dev/null", O_WRONLY), SYS_write, (char *)guilty);
    } else if (is(how, "misread")) {
        forge(fd, SYS_read, stolen);
    } else if (is(how, "twin")) {
        /* The log is told the truth, and the replay sends other bytes with the same checksum. */
        move(fd, SYS_write);
        if (is_recording()) memcpy(buffer, guilty, LENGTH);
        else ((uint64_t *)buffer)[1] = ((uint64_t *)guilty)[1] ^ halfway(guilty) ^ halfway(innocent);
        move(fd, SYS_write);
    } else if (is(how, "map")) {
        move(fd, SYS_write);
        char *memory = mmap(0, LENGTH, PROT_WRITE, MAP_SHARED, fd, 0);
        memcpy(memory, is_recording() ? guilty : innocent, LENGTH);
    } else if (is(how, "names")) {
        unlogged((long)"made", O_WRONLY | O_CREAT, 0600, SYS_open);
        unlogged((long)"folder", 0700, 0, SYS_mkdir);
        unlogged((long)"made", (long)"link", 0, SYS_symlink);
        unlogged((long)"secret", 0755, 0, SYS_chmod);
    } else if (is(how, "create")) {
        long flags = O_WRONLY | O_CREAT | O_EXCL;
        if (is_recording()) unlogged(unlogged((long)"made", flags, 0600, SYS_open), (long)guilty, LENGTH, SYS_write);
    } else if (is(how, "chmod")) {
        if (is_recording()) unlogged(fd, 0755, 0, SYS_fchmod);
    } else if (is(how, "beyond")) {
        /* The listener lets none of these go on, and they never reach the recorder. */
        long flags = O_WRONLY | O_CREAT | O_EXCL, refused = 0;
        if (is_recording()) {
            refused += unlogged((long)"way/made", flags, 0600, SYS_open) == -ENOSYS;
            refused += unlogged((long)"made", flags, 04700, SYS_open) == -ENOSYS;
            refused += unlogged(fd, 04755, 0, SYS_fchmod) == -ENOSYS;
            refused += unlogged(unlogged((long)"secret", O_RDONLY, 0, SYS_open), 0755, 0, SYS_fchmod) == -ENOSYS;
            assert(refused == 4);
        }
    }
    /* This clears the registers that would tell of the lie at the next syscall. */
    logged(0, 0, 0, SYS_getpid);
    return 0;
}

static int stay;

static void *try_forbidden(void *unused) {
    assert(!read(stay, buffer, 1));
    assert(unlogged(0, 0, 0, SYS_getppid) == -EDOM);
    return 0;
}

/* Gives itself a filter, and tries the agent's instruction in this thread, an older one, a child and a new program. */
static void confine(char *self) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EDOM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    int ends[2], status;
    pthread_t older;
    assert(!pipe(ends));
    stay = ends[0];
    pthread_create(&older, 0, try_forbidden, 0);
    assert(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &(struct sock_fprog){4, rules}));
    close(ends[1]), try_forbidden(0), pthread_join(older, 0);
    if (!fork()) try_forbidden(0), execl(self, self, "confined", "1", NULL);
    assert(wait(&status) > 0 && status == 0);
}

/* WHERE is a descriptor, a path, or one of tcp, udp, serve-tcp and serve-udp with a host and a port. */
static int reach(const char *where) {
    char kind[16], host[32];
    int port, number;
    if (sscanf(where, "%d", &number) == 1) return number;
    if (sscanf(where, "%15[^:]:%31[^:]:%d", kind, host, &port) != 3) return open(where, O_RDWR | O_CREAT, 0600);
    struct sockaddr_in address = {AF_INET, htons(port), {inet_addr(host)}};
    socklen_t length = sizeof address;
    int own = socket(AF_INET, strstr(kind, "tcp") ? SOCK_STREAM : SOCK_DGRAM, 0);
    if (strstr(kind, "serve")) {
        assert(!bind(own, (void *)&address, length));
        int listens = !listen(own, 1);
        puts("ready"), fflush(stdout);
        if (listens) return accept(own, 0, 0);
        recvfrom(own, buffer, 1, MSG_PEEK, (void *)&address, &length);
    }
    assert(!connect(own, (void *)&address, length));
    return own;
}

int main(int count, char **words) {
    pthread_t thread;
    how = words[1], fd = reach(words[2]), then = count > 3 ? words[3] : "";
    if (is(how, "confine")) return confine(words[0]), 0;
    if (is(how, "confined")) return unlogged(0, 0, 0, SYS_getppid) != -EDOM;

    if (is(then, "thread")) pthread_create(&thread, 0, lie, 0), pthread_join(thread, 0);
    else if (is(then, "child") && fork()) wait(0);
    else lie(0);
    if (is(then, "remove")) close(fd), unlink(words[2]);
    if (is(then, "empty")) assert(!ftruncate(fd, 0));
    if (is(then, "exec")) execl("/bin/true", "true", NULL);
    if (is(then, "hang")) puts("done"), fflush(stdout), logged(0, 0, 0, SYS_pause);
    logged(0, 0, 0, SYS_exit_group);
}
