/* Making one call again and again, each time with one of its pointers or lengths odd in one way.
 *
 * A case is a call whose arguments are expressions, which are evaluated anew for each try. `in`, `out` and `size` each
 * take the next slot. The first try has nothing odd, and counts the slots. Each try prints a line: before the `#` is
 * what must be the same in every run, and after it what must be the same only in a replay. */
#include "case.h"
#include "table.h"

/* Pointers and numbers alike are passed as `long`. */
#pragma GCC diagnostic ignored "-Wint-conversion"

enum { PAGE = 4096, SLOTS = 24, KEPT = 100 };
enum oddity { NONE, ZERO, SHORT, TOO_LARGE, READ_ONLY };
/* What is compared: the result and every byte, or only the error and which buffers were written. */
enum outcome { EXACT, VARIES };

/* Each slot is a page and then a hole. The address is fixed, since some buffers hold pointers. */
static unsigned char (*const arena)[2][PAGE] = (void *)0x10000000000;
static unsigned char fill[PAGE], before[SLOTS][PAGE];
static int is_pointer[SLOTS], slots, odd_slot, source;
static enum oddity oddity;

static void prepare_arena(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    check(mmap(arena, SLOTS * sizeof *arena, PROT_READ | PROT_WRITE, flags, -1, 0) == arena);
    for (int slot = 0; slot < SLOTS; slot++) check(!munmap(arena[slot][1], PAGE));
    /* With the high bits set, no part of it is a valid pointer or descriptor, or ends a string. */
    for (int index = 0; index < PAGE; index++) fill[index] = random() | 0x80;
}

static enum oddity take_slot(int pointer) {
    check(slots < SLOTS);
    is_pointer[slots] = pointer;
    return slots++ == odd_slot ? oddity : NONE;
}

/* A buffer that starts with `bytes`, if there are any. The odd ones are null, cut short, unmapped and read-only. */
static void *in(const void *bytes, size_t length) {
    unsigned char *page = memcpy(arena[slots][0], fill, PAGE);
    enum oddity how = take_slot(1);
    size_t room = how == SHORT ? random() % length / 4 * 4 : how == TOO_LARGE ? 0 : PAGE * 3 / 4;
    if (bytes) memcpy(page + PAGE - room, bytes, length < room ? length : room);
    return how == ZERO ? NULL : page + PAGE - room;
}

static void *out(size_t length) {
    return in(NULL, length);
}

static void *text(const char *string) {
    return in(string, strlen(string) + 1);
}

static long size(long usual) {
    enum oddity how = take_slot(0);
    return how == ZERO ? 0 : how == SHORT ? 1 + random() % usual / 2 : how == TOO_LARGE ? 1 << 15 : usual;
}

#define given(type, ...) in(&(type){__VA_ARGS__}, sizeof(type))
#define room(usual) given(int, size(usual))

/* A descriptor that outlasts the try. */
static int keep(int fd) {
    check((fd = fcntl(fd, F_DUPFD, KEPT)) >= 0);
    return fd;
}

/* A descriptor whose unread data is measured after the call. */
static int measured(int fd) {
    return source = fd;
}

static void try(const char *name, enum outcome outcome, long number, const long args[6]) {
    for (int slot = 0; slot < slots; slot++) memcpy(before[slot], arena[slot][0], PAGE);
    if (oddity == READ_ONLY) check(!mprotect(arena[odd_slot], PAGE, PROT_READ));
    long result = syscall(number, args[0], args[1], args[2], args[3], args[4], args[5]);
    if (result == -1) result = -errno;
    if (oddity == READ_ONLY) check(!mprotect(arena[odd_slot], PAGE, PROT_READ | PROT_WRITE));

    unsigned long written = 0, sum = 0, word;
    for (int slot = 0; slot < slots; slot++) {
        if (!memcmp(before[slot], arena[slot][0], PAGE)) continue;
        written |= 1 << slot;
        for (int at = 0; at < PAGE; at += 8) sum = (sum ^ sum >> 29 ^ *(long *)memcpy(&word, arena[slot][0] + at, 8)) * 0x9e3779b97f4a7c15;
    }
    int left = 0;
    if (source) check(!ioctl(source, FIONREAD, &left));
    printf("%s: slot %d, oddity %d: error %ld, wrote %lx, left %d", name, odd_slot, oddity, result < 0 ? -result : 0, written, left);
    printf(outcome == EXACT ? ", %ld %lx #\n" : " # %ld %lx\n", result, sum);
    check(!close_range(3, KEPT - 1, 0));
}

/* Moves on to the next try of a case, and returns whether there is one. */
static int next_try(void) {
    if (odd_slot < 0 || oddity == (is_pointer[odd_slot] ? READ_ONLY : TOO_LARGE)) odd_slot++, oddity = NONE;
    return oddity++, odd_slot < slots;
}

static unsigned code(const char *name) {
    size_t index = 0;
    while (strcmp(COMMANDS[index].name, name)) check(++index < sizeof COMMANDS / sizeof *COMMANDS);
    return COMMANDS[index].code;
}

#define TRIES(name, outcome, number, ...)                                                                    \
    do {                                                                                                     \
        odd_slot = -1, oddity = NONE;                                                                        \
        do {                                                                                                 \
            slots = source = 0, try(name, outcome, number, (long[6]){__VA_ARGS__});                          \
        } while (next_try());                                                                                \
    } while (0)

#define CALL(outcome, call, ...) TRIES(#call, outcome, NR_##call, __VA_ARGS__)
/* For a call whose command is its first argument, its second or its third. */
#define FIRST(outcome, call, name, ...) TRIES(#call " " name, outcome, NR_##call, code(#call " " name), __VA_ARGS__)
#define SECOND(outcome, call, name, a, ...) TRIES(#call " " name, outcome, NR_##call, a, code(#call " " name), __VA_ARGS__)
#define THIRD(outcome, call, name, a, b, ...) TRIES(#call " " name, outcome, NR_##call, a, b, code(#call " " name), __VA_ARGS__)
