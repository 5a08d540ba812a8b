#include "spawn.h"

#include <linux/limits.h>
#include <signal.h>
#include <sys/mman.h>

/* Returns only on failure. Searches as a shell does. */
static int execute(char **argv, char **environment) {
    for (const char *at = argv[0]; *at; at++)
        if (*at == '/') return sys(execve, argv[0], argv, environment);
    const char *path = "";
    for (char **variable = environment; *variable; variable++)
        if (starts_with(*variable, "PATH=")) path = *variable + strlen("PATH=");
    int failure = -ENOENT;
    while (*path) {
        char folder[PATH_MAX + 2] = "";
        size_t length = 0;
        while (*path && *path != ':' && length < PATH_MAX) folder[length++] = *path++;
        folder[length] = '/';
        path += *path == ':';
        int result = sys(execve, join(folder, argv[0]), argv, environment);
        if (result != -ENOENT && result != -ENOTDIR) failure = result;
    }
    return failure;
}

static int become_command(const struct start *order, char *words, const int ends[STREAMS], int outcome) {
    sys(setsid);
    sys(ioctl, ends[TERMINAL], TIOCSCTTY, 0);
    for (int descriptor = 0; descriptor < 3; descriptor++) sys(dup2, ends[order->streams[descriptor]], descriptor);
    if (order->is_unreadable) {
        sys(close, 0);
        sys(open, "/dev/null", O_WRONLY);
    }
    if (sys(chdir, words)) sys(chdir, "/root");
    sys(umask, order->umask);
    for (int signal = 1; signal <= 64; signal++) {
        long action[4] = {order->ignored_signals >> (signal - 1) & 1};
        sys(rt_sigaction, signal, action, NULL, sizeof(uint64_t));
    }
    sys(rt_sigprocmask, SIG_SETMASK, &(uint64_t){0}, NULL, sizeof(uint64_t));
    if (!order->arguments) {
        sys(close, outcome);
        sys(close_range, 3, ~0U);
        sys(exit, unpack());
    }

    size_t count = order->arguments + 1 + order->variables;
    char **list = (char **)sys(mmap, NULL, (count + 1) * sizeof *list, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if ((long)list < 0) return (long)list;
    for (size_t index = 0; index < count; index++)
        if (index != order->arguments) list[index] = words = next_string(words);
    return execute(list, list + order->arguments + 1);
}

static int open_stream(enum stream stream, struct size size, int *own, int *far) {
    if (stream == TERMINAL) {
        *own = sys(open, "/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
        sys(ioctl, *own, TIOCSPTLCK, &(int){0});
        sys(ioctl, *own, TIOCSWINSZ, (&(struct winsize){.ws_row = size.rows, .ws_col = size.columns}));
        *far = sys(ioctl, *own, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    } else {
        int pipe[2] = {-EMFILE, -EMFILE};
        sys(pipe2, pipe, O_CLOEXEC);
        *own = pipe[stream == INPUT], *far = pipe[stream != INPUT];
    }
    if (*far < 0) return *far;
    if (stream == INPUT) sys(fcntl, *own, F_SETOWN, 1);
    return sys(fcntl, *own, F_SETFL, O_NONBLOCK | (stream == INPUT ? O_ASYNC : 0));
}

int spawn(const struct start *order, char *words, int ends[STREAMS], int *unread) {
    int far[STREAMS] = {-1, -1, -1, -1}, outcome[2] = {-1, -1};
    int result = sys(pipe2, outcome, O_CLOEXEC);
    for (int descriptor = 0; descriptor < 3 && !result; descriptor++) {
        enum stream stream = order->streams[descriptor];
        if (far[stream] < 0) result = open_stream(stream, order->size, &ends[stream], &far[stream]);
    }
    if (!result && !(result = sys(fork))) {
        result = become_command(order, words, far, outcome[1]);
        sys(write, outcome[1], &result, sizeof result);
        sys(exit, 127);
    }
    *unread = far[INPUT];
    for (int stream = OUTPUT; stream < STREAMS; stream++) shut(&far[stream]);
    /* Executing closes the pipe, and leaves the result as it is. */
    shut(&outcome[1]);
    sys(read, outcome[0], &result, sizeof result);
    shut(&outcome[0]);
    return result;
}
