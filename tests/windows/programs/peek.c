/* Reads a child's memory, which Wine does by ptrace. */
#include <stdio.h>
#include <windows.h>

int main(int argc, char **argv) {
    if (argc > 1)
        Sleep(INFINITE);
    PROCESS_INFORMATION child;
    char command[] = "peek.exe child", bytes[2];
    if (!CreateProcessA(0, command, 0, 0, 0, 0, 0, 0, &(STARTUPINFOA){sizeof(STARTUPINFOA)}, &child))
        return 1;
    puts(ReadProcessMemory(child.hProcess, GetModuleHandle(0), bytes, 2, 0) ? "read its child" : "was refused");
    return !TerminateProcess(child.hProcess, 0);
}
