/* Starting a command. */
#pragma once

#include "link.h"

/* Returns its pid, or minus the reason why it could not be executed. Puts init's end of each stream in `ends`,
 * and if its input is a pipe, the command's end of that in `unread`. Each read from that pipe sends init SIGIO. */
int spawn(const struct start *order, char *words, int ends[STREAMS], int *unread);

/* What a command with no arguments does: it makes the files that its input describes. Returns an exit status. */
int unpack(void);
