/* The commands that cordon has started, and their streams. */
#pragma once

#include <poll.h>

#include "link.h"

enum { MOST_COMMANDS = 64 };

/* Obeys a message that concerns one command. */
void obey(struct message *message);

/* Lists what to wait for, at most STREAMS for each command, and returns how many. */
size_t list_interests(struct pollfd *into);

/* Moves what can be moved, and reports the commands that are over. Returns whether any is left. */
bool move_streams(void);

/* Whether a command is reading its input a few bytes at a time, as a shell does. To wake for each read would slow it. */
bool is_any_sipping(void);

void note_exit(int pid, int status);

/* After a restore, nobody listens to any command but the kept one, and to that only once it is started again. */
void forsake_commands(uint32_t kept);
