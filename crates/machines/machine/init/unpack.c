/* Makes files from a description on standard input, which `src/parcel.rs` writes. The guest need have no tar. */
#include <linux/limits.h>
#include <sys/stat.h>

#include "spawn.h"

/* The path follows, and then the file's content or the link's target. */
struct entry {
    uint32_t mode, path_length;
    uint64_t size, modified;
};

static bool take(void *into, size_t length) {
    for (long got; length; into += got, length -= got)
        if ((got = sys(read, 0, into, length)) <= 0) return false;
    return true;
}

static bool take_string(char into[PATH_MAX], size_t length) {
    return length < PATH_MAX && take(memset(into, 0, PATH_MAX), length);
}

static void make_parents(char *path) {
    for (char *at = path + 1; *at; at++) {
        if (*at != '/') continue;
        *at = '\0';
        sys(mkdir, path, 0755);
        *at = '/';
    }
}

static bool make(const struct entry *entry, const char *path) {
    static char bytes[64 << 10];
    if (S_ISDIR(entry->mode)) return !sys(mkdir, path, entry->mode) || !sys(access, join(path, "/"), F_OK);
    sys(unlink, path);
    if (S_ISLNK(entry->mode)) return take_string(bytes, entry->size) && !sys(symlink, bytes, path);

    int file = sys(open, path, O_WRONLY | O_CREAT | O_EXCL, entry->mode);
    for (uint64_t left = entry->size, length; left; left -= length) {
        length = left < sizeof bytes ? left : sizeof bytes;
        if (!take(bytes, length) || !write_all(file, bytes, length)) return false;
    }
    sys(utimensat, file, NULL, ((struct timespec[]){{.tv_sec = entry->modified}, {.tv_sec = entry->modified}}));
    return !sys(close, file);
}

int unpack(void) {
    sys(umask, 0);
    char path[PATH_MAX];
    for (struct entry entry; take(&entry, sizeof entry);) {
        if (!take_string(path, entry.path_length)) return 1;
        make_parents(path);
        if (!make(&entry, path)) {
            write_all(2, path, strlen(path));
            return 1;
        }
    }
    return 0;
}
