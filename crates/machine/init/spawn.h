/* Starting a command. */
#pragma once

#include "link.h"

/* Returns its pid, or minus the reason why it could not be executed. Puts init's end of each stream in `ends`. */
int spawn(const struct start *order, char *words, int ends[STREAMS]);

/* What a command with no arguments does: it makes the files that its input describes. Returns an exit status. */
int unpack(void);
