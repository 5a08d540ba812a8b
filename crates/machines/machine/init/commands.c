#include "commands.h"

#include <signal.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "spawn.h"

/* The most that a pipe can hold. What comes after that was written, by something left running, after the end. */
enum { LARGEST_BACKLOG = 1 << 20 };
/* A read of less than this is a sip. */
enum { SIP = 256 };
enum { SPLICE_WITHOUT_WAITING = 2 };

struct command {
    /* 0 in a free place. */
    uint32_t id;
    int pid, ends[STREAMS];
    /* How much more of each stream cordon will take. */
    int32_t credit[STREAMS];
    bool is_forsaken, is_waiting, has_exited;
    int status, since_exit;
    /* Input that is yet to be written lies between these places in a ring. */
    enum stream inlet;
    uint64_t written, received;
    /* The command's end of its input, if that is a pipe, and how much of the input cordon knows that it has read. */
    int unread;
    uint64_t acknowledged;
    bool is_sipping;
    bool is_input_over;
    char ring[WINDOW];
};

static struct command commands[MOST_COMMANDS];

/* Of the command that is about to start. cordon sends one command's at a time. */
static char words[4 << 20];
static size_t words_length;

#define EACH(command) \
    for (struct command *command = commands; command < commands + MOST_COMMANDS; command++) \
        if (command->id)

static struct command *find(uint32_t id) {
    for (size_t index = 0; index < MOST_COMMANDS; index++)
        if (commands[index].id == id) return &commands[index];
    return NULL;
}

static void release(struct command *command) {
    for (int stream = 0; stream < STREAMS; stream++) shut(&command->ends[stream]);
    shut(&command->unread);
    command->id = 0;
}

static int start(uint32_t id, const struct start *order) {
    struct command *command = find(id);
    if (!command) {
        if (words_length > sizeof words) return -E2BIG;
        if (!(command = find(0))) return -EAGAIN;
        memset(command, 0, offsetof(struct command, ring));
        memset(command->ends, -1, sizeof command->ends);
        command->id = id, command->inlet = order->streams[0];
        if ((command->pid = spawn(order, words, command->ends, &command->unread)) < 0) return release(command), command->pid;
    }
    command->is_waiting = false;
    for (int stream = OUTPUT; stream < STREAMS; stream++) command->credit[stream] = WINDOW;
    return 0;
}

static void queue_input(struct command *command, const char *bytes, size_t length) {
    size_t at = command->received % WINDOW, first = length < WINDOW - at ? length : WINDOW - at;
    memcpy(command->ring + at, bytes, first);
    memcpy(command->ring, bytes + first, length - first);
    command->received += length;
}

void obey(struct message *message) {
    struct command *command = find(message->command);
    if (message->kind == WORDS) {
        if (words_length + message->length <= sizeof words) memcpy(words + words_length, message->bytes, message->length);
        words_length += message->length;
    } else if (message->kind == START) {
        if (message->length < sizeof message->start) message->start.is_unreadable = false;
        int result = start(message->command, &message->start);
        words_length = 0;
        tell_number(result ? FAILED : STARTED, message->command, 0, -result);
    } else if (!command) {
        /* It has just ended. */
    } else if (message->kind == DATA) {
        queue_input(command, message->bytes, message->length);
    } else if (message->kind == END && message->stream == INPUT) {
        command->is_input_over = true;
    } else if (message->kind == END) {
        shut(&command->ends[message->stream]);
    } else if (message->kind == ACK) {
        command->credit[message->stream] += message->number;
    } else if (message->kind == SIGNAL && !command->has_exited) {
        /* A negative number is for the whole process group. */
        if (message->number > 0 || sys(kill, -command->pid, -message->number))
            sys(kill, command->pid, __builtin_abs(message->number));
    } else if (message->kind == RESIZE) {
        struct winsize size = {.ws_row = message->size.rows, .ws_col = message->size.columns};
        sys(ioctl, command->ends[TERMINAL], TIOCSWINSZ, &size);
    }
}

size_t list_interests(struct pollfd *into) {
    size_t count = 0;
    EACH(command) for (enum stream stream = 0; stream < STREAMS; stream++) {
        bool has_input = stream == command->inlet && command->written < command->received;
        short events = (has_input ? POLLOUT : 0) | (command->credit[stream] > 0 ? POLLIN : 0);
        if (events && command->ends[stream] >= 0) into[count++] = (struct pollfd){command->ends[stream], events, 0};
    }
    return count;
}

/* Tells cordon how much more the command has read, or has been given if it reads a terminal. */
static void acknowledge(struct command *command) {
    int left = 0;
    if (command->acknowledged < command->written) sys(ioctl, command->unread, FIONREAD, &left);
    int64_t more = command->written - left - command->acknowledged;
    command->is_sipping = left && more > 0 && more < SIP;
    if (more <= 0) return;
    command->acknowledged += more;
    tell_number(ACK, command->id, INPUT, more);
}

/* The rest stays the caller's, so what the command has left running must not get it too. */
static void withdraw_input(struct command *command) {
    long taken = sys(vmsplice, command->unread, (&(struct iovec){command->ring, WINDOW}), 1, SPLICE_WITHOUT_WAITING);
    if (taken > 0) command->written -= taken;
    acknowledge(command);
}

bool is_any_sipping(void) {
    EACH(command) if (command->is_sipping && !command->is_waiting) return true;
    return false;
}

static void move_input(struct command *command) {
    size_t at = command->written % WINDOW, waiting = command->received - command->written;
    if (waiting) {
        long moved = sys(write, command->ends[command->inlet], command->ring + at, waiting < WINDOW - at ? waiting : WINDOW - at);
        if (moved > 0) {
            command->written += moved;
        } else if (moved != -EAGAIN) {
            command->acknowledged = command->written = command->received;
        }
    }
    acknowledge(command);
    if (command->is_input_over && command->written == command->received) shut(&command->ends[INPUT]);
}

/* Returns whether there may be more to read at once. */
static bool move_output(struct command *command, enum stream stream) {
    static char bytes[MOST_PAYLOAD];
    int32_t *credit = &command->credit[stream];
    if (command->ends[stream] < 0) return false;
    if (*credit <= 0) return true;
    long length = sys(read, command->ends[stream], bytes, *credit < MOST_PAYLOAD ? *credit : MOST_PAYLOAD);
    if (length <= 0) {
        if (length != -EAGAIN) shut(&command->ends[stream]);
        return false;
    }
    if (command->has_exited) command->since_exit += length;
    if (!command->is_forsaken) {
        *credit -= length;
        tell(DATA, command->id, stream, bytes, length);
    }
    return true;
}

/* Returns whether any of it waits for credit. */
static bool drain(struct command *command) {
    bool is_held_up = false;
    for (enum stream stream = OUTPUT; stream < STREAMS; stream++) {
        bool has_more = true;
        while (has_more && command->credit[stream] > 0 && command->since_exit < STREAMS * LARGEST_BACKLOG)
            has_more = move_output(command, stream);
        is_held_up |= has_more && command->ends[stream] >= 0 && command->credit[stream] <= 0;
    }
    return is_held_up;
}

bool move_streams(void) {
    bool is_any_left = false;
    EACH(command) {
        if (command->is_waiting) continue;
        move_input(command);
        for (enum stream stream = OUTPUT; stream < STREAMS; stream++) move_output(command, stream);
        if (command->has_exited && !drain(command)) {
            withdraw_input(command);
            tell_number(EXITED, command->id, 0, command->status);
            release(command);
        }
        is_any_left |= command->id != 0;
    }
    return is_any_left;
}

void note_exit(int pid, int status) {
    EACH(command) {
        if (command->pid != pid || command->has_exited) continue;
        command->has_exited = true;
        command->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
}

void forsake_commands(uint32_t kept) {
    words_length = 0;
    EACH(command) {
        command->is_waiting = command->id == kept;
        command->is_forsaken = !command->is_waiting;
        if (command->is_forsaken) command->id = UINT32_MAX;
        command->is_input_over |= command->is_forsaken;
        command->acknowledged = command->written = command->received;
        for (int stream = OUTPUT; stream < STREAMS; stream++) command->credit[stream] = command->is_forsaken ? WINDOW : 0;
    }
}
