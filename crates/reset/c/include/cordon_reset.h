/* Keeps a restored snapshot, or a fork, from reusing a one-time value. Either is a "reset".
 *
 * Link with `pkg-config --libs cordon-reset`. Every function is thread-safe. Those that return int give a negative
 * errno on failure:
 *
 *   -ENODEV  nothing on this machine tells of resets, so nothing is protected and no section runs
 *   -EAGAIN  a reset interrupted every attempt
 *   -EIO     the host left the generation half written
 *   other    the source cannot be opened, an argument is null, or memory ran out
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef CORDON_RESET_H
#define CORDON_RESET_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CORDON_RESET_ATTEMPTS 16
#define CORDON_RESET_SEED_SIZE 32

/* A number that changes at each reset. The first call maps its source, and later ones make no system call. */
int cordon_reset_generation(uint64_t *generation);

/* Random bytes from the kernel with the generation mixed in, to key a generator. */
int cordon_reset_seed(uint8_t seed[CORDON_RESET_SEED_SIZE]);

/* A section may run more than once, so it must send nothing. It must return: no longjmp, and no exception. */
typedef void cordon_reset_section(void *state, void *argument);

/* Runs `section` so that no reset falls within it: if one does, the `size` bytes at `state` are put back and it runs
 * again, at most `attempts` times in all (0 means CORDON_RESET_ATTEMPTS). After a failure the state is as it was.
 * Sections may nest. No other thread may use `state` meanwhile. */
int cordon_reset_atomic(cordon_reset_section *section, void *state, size_t size, void *argument, unsigned attempts);

/* A secret of `size` bytes that `build` fills in on first use and after each reset. It starts as zeros, and is wiped
 * when it is discarded. NULL if `size` is 0 or `build` is NULL. */
typedef struct cordon_reset_cell cordon_reset_cell;
typedef void cordon_reset_build(void *value, const uint8_t seed[CORDON_RESET_SEED_SIZE], void *argument);
cordon_reset_cell *cordon_reset_cell_new(size_t size, cordon_reset_build *build, void *argument);

/* Runs `section` on this generation's value, under a lock, and again on a new value if a reset interrupts it. The
 * section may use other cells, but not this one. */
int cordon_reset_cell_with(cordon_reset_cell *cell, cordon_reset_section *section, void *argument);

void cordon_reset_cell_free(cordon_reset_cell *cell);

/* A descriptor that becomes readable within about 50 ms of a reset, and yields the new generation as a uint64_t. It
 * is close-on-exec; closing it ends the thread behind it. A child of fork must make its own. */
int cordon_reset_watch(void);

#ifdef __cplusplus
}
#endif
#endif
