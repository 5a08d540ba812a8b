/* Sections whose writes to any memory are undone, through GCC's transactional memory. Compile and link with -fgnu-tm.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef CORDON_RESET_TM_H
#define CORDON_RESET_TM_H

#include <cordon_reset.h>
#include <errno.h>

/* GCC compiles `x++` to a "read for write" and a "write after write", and libitm's serial mode saves the old value at
 * neither. This makes the second an ordinary write, so every file that has a transaction_safe function must include it. */
__asm__(".irp type, U1, U2, U4, U8, F, D, E, CF, CD, CE, M64, M128, M256\n"
        ".weakref _ITM_WaW\\type, _ITM_W\\type\n"
        ".endr");

/* Whatever it calls must be transaction_safe too, or else transaction_pure: done again, but never undone. */
typedef void cordon_reset_tm_section(void *argument) __attribute__((transaction_safe));

__attribute__((transaction_pure)) static inline int cordon_reset_still_(uint64_t began) {
    uint64_t now;
    return cordon_reset_generation(&now) == 0 && now == began;
}

/* Out of line because a transaction begins as setjmp does, and would clobber its caller's variables. */
__attribute__((noinline, unused)) static int cordon_reset_try_(cordon_reset_tm_section *section, void *argument,
                                                               uint64_t began) {
    __transaction_atomic {
        section(argument);
        if (cordon_reset_still_(began))
            return 1;
        __transaction_cancel;
    }
    return 0;
}

/* As cordon_reset_atomic, with all memory for its state. A section may call this in turn. */
__attribute__((transaction_pure)) static inline int cordon_reset_transaction(cordon_reset_tm_section *section,
                                                                             void *argument, unsigned attempts) {
    for (unsigned left = attempts ? attempts : CORDON_RESET_ATTEMPTS; left > 0; left--) {
        uint64_t began;
        int failure = cordon_reset_generation(&began);
        if (failure || cordon_reset_try_(section, argument, began))
            return failure;
    }
    return -EAGAIN;
}

#endif
