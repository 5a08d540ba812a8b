/* Messages to and from cordon, each an Ethernet frame on a card of its own. `src/protocol.rs` is the other side. */
#pragma once

#include "linux.h"

enum {
    ETHER_TYPE = 0x88b5,
    MOST_PAYLOAD = 15 << 10,
    /* How many bytes of a stream may be sent and not yet acknowledged. */
    WINDOW = 256 << 10,
};

enum kind { DATA = 1, END, ACK, STILL, WAKE, WORDS, START, SIGNAL, RESIZE, HALT, READY, STARTED, EXITED, FAILED };
enum stream { INPUT, OUTPUT, ERROR, TERMINAL, STREAMS };

struct size {
    uint16_t rows, columns;
};

struct __attribute__((packed)) wake {
    uint64_t seconds, nanoseconds;
    uint8_t seed[32];
    /* The one command from before a restore that cordon will take up again. */
    uint32_t kept;
    uint8_t has_ipv4, has_ipv6;
    /* The host name, then /etc/resolv.conf. */
    char strings[];
};

/* Comes after WORDS, which hold the working directory, the arguments and the environment. */
struct __attribute__((packed)) start {
    uint32_t arguments, variables, umask;
    uint64_t ignored_signals;
    struct size size;
    /* Which stream each of descriptors 0 to 2 is. */
    uint8_t streams[3];
    /* Descriptor 0 is to be open, but not for reading. */
    uint8_t is_unreadable;
};

struct __attribute__((packed)) message {
    uint8_t addresses[12];
    uint16_t ether_type;
    uint8_t kind, stream;
    uint32_t command, length;
    union {
        char bytes[MOST_PAYLOAD];
        int32_t number;
        uint8_t seed[32];
        struct size size;
        struct wake wake;
        struct start start;
    };
};

/* Returns a descriptor that is readable when a message waits, or minus an error. */
int open_link(void);

/* The next message, which lasts until the next call, or NULL. */
struct message *receive(void);

void tell(enum kind kind, uint32_t command, enum stream stream, const void *payload, size_t length);
void tell_number(enum kind kind, uint32_t command, enum stream stream, int32_t number);

/* Says on the console why init cannot go on, and switches the machine off. */
_Noreturn void give_up(const char *why);
