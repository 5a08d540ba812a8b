/* A Windows program that works as an installer does: it reads the system's libraries, and writes, copies, reads and
 * deletes files and registry values of its own. */
#include <assert.h>
#include <stdio.h>
#include <windows.h>

#define ITEMS 2000

static char bytes[1 << 16];

static unsigned checksum(const char *path) {
    FILE *file = fopen(path, "rb");
    assert(file);
    unsigned sum = 0;
    for (size_t length; (length = fread(bytes, 1, sizeof bytes, file));)
        for (size_t at = 0; at < length; at++)
            sum = sum * 31 + bytes[at];
    fclose(file);
    return sum;
}

int main(void) {
    char path[2 * MAX_PATH], copy[MAX_PATH];
    unsigned sum = 0;
    WIN32_FIND_DATAA found;
    HANDLE search = FindFirstFileA("C:\\windows\\system32\\*.dll", &found);
    do {
        sprintf(path, "C:\\windows\\system32\\%s", found.cFileName);
        sum += checksum(path);
    } while (FindNextFileA(search, &found));

    for (int item = 0; item < ITEMS; item++) {
        sprintf(path, "C:\\%d.new", item);
        sprintf(copy, "C:\\%d.dat", item);
        FILE *file = fopen(path, "wb");
        assert(file && fwrite(bytes, 1, 8192, file) && fclose(file) == 0 && CopyFileA(path, copy, FALSE));
        sum += checksum(copy);
        assert(RegSetKeyValueA(HKEY_CURRENT_USER, "Software\\Files", copy, REG_DWORD, &sum, sizeof sum) == 0);
        assert(DeleteFileA(path) && DeleteFileA(copy));
    }
    return RegDeleteKeyA(HKEY_CURRENT_USER, "Software\\Files");
}
