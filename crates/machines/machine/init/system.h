/* Bringing the guest up and down. */
#pragma once

#include "link.h"

/* All that can be done with no disk. cordon saves the machine after this, and starts every later run from there. */
void boot(void);

/* The kernel hears of a new generation through vmgenid, but acts in its own time, and only if it has that driver. */
void reseed(const uint8_t seed[32]);

/* Follows each resumption from saved state. The first mounts the disk. */
void wake(struct wake *order);

/* Leaves the disk clean. No other process may be left. */
void put_disk_away(void);

/* Waits a while for the kernel to send what programs wrote before they ended. */
void let_sockets_drain(void);
