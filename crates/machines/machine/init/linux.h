/* Raw Linux. Init links no C library, so that it builds wherever cordon does and runs in any guest. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Returns the call's result, or minus its error. */
#define sys(name, ...) sys_(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define sys_(number, a, b, c, d, e, f, ...) \
    raw_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

long raw_call(long number, long a, long b, long c, long d, long e, long f);

void *memcpy(void *to, const void *from, size_t length);
void *memset(void *to, int byte, size_t length);
size_t strlen(const char *text);
bool starts_with(const char *text, const char *prefix);

/* The string that follows this one, in a run of them. */
char *next_string(char *text);

/* The two as one string, which lasts until the next call. */
const char *join(const char *first, const char *second);

bool write_all(int descriptor, const void *bytes, size_t length);
bool write_file(const char *path, const char *text);

/* Closes a descriptor unless it is -1, and makes it so. */
void shut(int *descriptor);

int64_t milliseconds(void);
