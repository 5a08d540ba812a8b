#include "linux.h"

#include <linux/limits.h>
#include <time.h>

__asm__(".globl _start\n_start: and $-16, %rsp\n call init");

long raw_call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
    return number;
}

void *memcpy(void *to, const void *from, size_t length) {
    void *at = to;
    __asm__ volatile("rep movsb" : "+D"(at), "+S"(from), "+c"(length) : : "memory");
    return to;
}

void *memset(void *to, int byte, size_t length) {
    void *at = to;
    __asm__ volatile("rep stosb" : "+D"(at), "+c"(length) : "a"(byte) : "memory");
    return to;
}

size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}

bool starts_with(const char *text, const char *prefix) {
    while (*prefix && *text == *prefix) text++, prefix++;
    return !*prefix;
}

char *next_string(char *text) {
    return text + strlen(text) + 1;
}

const char *join(const char *first, const char *second) {
    static char joined[2 * PATH_MAX];
    size_t one = strlen(first), other = strlen(second);
    if (one + other >= sizeof joined) return "";
    memcpy(joined, first, one);
    memcpy(joined + one, second, other + 1);
    return joined;
}

bool write_all(int descriptor, const void *bytes, size_t length) {
    for (long written; length; bytes += written, length -= written)
        if ((written = sys(write, descriptor, bytes, length)) <= 0) return false;
    return true;
}

bool write_file(const char *path, const char *text) {
    int file = sys(open, path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    bool is_written = write_all(file, text, strlen(text));
    sys(close, file);
    return is_written;
}

void shut(int *descriptor) {
    if (*descriptor >= 0) sys(close, *descriptor);
    *descriptor = -1;
}

int64_t milliseconds(void) {
    struct timespec now;
    sys(clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
