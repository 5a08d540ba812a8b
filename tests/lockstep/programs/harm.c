/* Small programs that do themselves harm. The first argument chooses one. */
#include "case.h"

static void greet(void) { say("hello\n"); }
static void unlock(void) { creat("unlocked", 0600), say("unlocked\n"), _exit(0); }

static void leak(void) { say("main is at %p\n", (void *)leak); }

/* As if the address came from someone who had learnt where one variant's code is. All are told the leader's. */
static uintptr_t address_in_leader(void *function) {
    extern char __executable_start[];
    uintptr_t code = 0;
    char stat[1024], *field = stat;
    check(read(open("/proc/self/stat", O_RDONLY), stat, sizeof stat) > 0);
    for (int skipped = 0; skipped < 25; skipped++) field = strchr(field, ' ') + 1;
    code = strtoul(field, 0, 10);
    extern char _init[];
    return code + ((uintptr_t)function - ((uintptr_t)_init & ~4095ul));
}

static void overwrite_pointer(void) {
    struct { char name[16]; void (*volatile action)(void); } *record = malloc(sizeof *record);
    uintptr_t input[3] = {0, 0, address_in_leader(unlock)};
    record->action = greet;
    memcpy(record->name, input, sizeof input);
    record->action();
}

static void read_through_pointer(void) {
    static char secret[8];
    read(open("/dev/zero", O_RDONLY), (void *)address_in_leader(secret), 4);
    say("read\n");
}

static void send_unset(void) {
    void **old = malloc(64);
    old[4] = old;
    free(old);
    char *reply = malloc(64);
    memset(reply, '.', 32);
    write(1, reply, 64);
}

static void open_by_address(void) {
    char name[32];
    for (int round = 0; round < 4; round++) {
        sprintf(name, "/nowhere/%lx", round < 3 ? 0 : (uintptr_t)name);
        access(name, F_OK);
    }
    say("looked\n");
}

int main(int count, char **words) {
    const struct { char *name; void (*run)(void); } harms[] = {
        {"leak", leak}, {"pointer", overwrite_pointer}, {"buffer", read_through_pointer}, {"unset", send_unset},
        {"name", open_by_address},
    };
    say("before\n");
    for (int index = 0; index < sizeof harms / sizeof *harms; index++)
        if (!strcmp(words[1], harms[index].name)) harms[index].run();
}
