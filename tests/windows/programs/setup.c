/* The installer of docs/windows.md. */
#include <stdio.h>
#include <windows.h>

static int set(const char *key, const char *name, const char *text) {
    return RegSetKeyValueA(HKEY_CURRENT_USER, key, name, REG_SZ, text, strlen(text) + 1);
}

int main(void) {
    return !fopen("C:\\example.txt", "w") || set("Software\\Example", "Colour", "green") ||
           set("Software\\Microsoft\\Windows\\CurrentVersion\\Run", "Example", "C:\\example.exe");
}
