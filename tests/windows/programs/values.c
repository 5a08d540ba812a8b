/* "old" and "new" give HKCU\Odd two different sets of awkward keys and values. With no argument, prints all in it. */
#include <assert.h>
#include <stdio.h>
#include <windows.h>

static void set(const WCHAR *key, const WCHAR *name, DWORD type, const void *data, DWORD size) {
    assert(RegSetKeyValueW(HKEY_CURRENT_USER, key, name, type, data, size) == 0);
}

#define TEXT_VALUE(key, name, type, text) set(key, name, type, text, sizeof text)

static void print_units(const WCHAR *units) {
    while (*units)
        printf("%x.", *units++);
}

static void print(HKEY key) {
    WCHAR name[256];
    BYTE data[512];
    DWORD type, length, size;
    for (DWORD i = 0; length = 256, size = 512, !RegEnumValueW(key, i, name, &length, 0, &type, data, &size); i++) {
        print_units(name);
        printf(" %lu ", type);
        for (DWORD at = 0; at < size; at++)
            printf("%02x", data[at]);
        puts("");
    }
    HKEY subkey;
    for (DWORD i = 0; !RegEnumKeyW(key, i, name, 256) && !RegOpenKeyW(key, name, &subkey); i++) {
        print_units(name);
        puts(" {");
        print(subkey);
        puts("}");
    }
}

int main(int argc, char **argv) {
    HKEY key;
    assert(RegCreateKeyW(HKEY_CURRENT_USER, L"Odd", &key) == 0);
    if (argc < 2) {
        print(key);
    } else if (strcmp(argv[1], "old") == 0) {
        TEXT_VALUE(L"Odd", L"doomed", REG_SZ, L"value");
        TEXT_VALUE(L"Odd", L"number", REG_SZ, L"text at first");
        TEXT_VALUE(L"Odd\\Doomed\\Deep", L"", REG_SZ, L"key");
    } else {
        assert(RegDeleteValueW(key, L"doomed") == 0 && RegDeleteTreeW(key, L"Doomed") == 0);
        assert(RegCreateKeyW(key, L"Empty", &key) == 0);
        BYTE bytes[256];
        for (int i = 0; i < 256; i++)
            bytes[i] = i;
        for (DWORD type = REG_NONE; type <= REG_QWORD; type++)
            set(L"Odd\\Types", (WCHAR[]){L'a' + type, 0}, type, L"xyz", type == REG_DWORD ? 4 : 8);
        set(L"Odd", L"number", REG_DWORD, bytes + 252, 4);
        set(L"Odd", L"bytes", REG_BINARY, bytes, 256);
        set(L"Odd", L"nothing", REG_BINARY, bytes, 0);
        set(L"Odd", L"own type", 0xffff0007, bytes, 3);
        TEXT_VALUE(L"Odd", L"", REG_SZ, L"");
        TEXT_VALUE(L"Odd", L"a \"b\" \\c=d", REG_SZ, L"\"quoted\" C:\\new\r\n\t\x1b[2J");
        TEXT_VALUE(L"Odd", L"list", REG_MULTI_SZ, L"one\0två\0");
        TEXT_VALUE(L"Odd\\[Größe] 設定", L"名前é1😀", REG_EXPAND_SZ, L"%PATH%;ünï");
        TEXT_VALUE(L"Odd\\[Größe] 設定", L"plain", REG_SZ, L"値😀");
    }
}
