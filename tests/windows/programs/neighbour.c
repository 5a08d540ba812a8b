/* "offer WORD" runs once, and makes one of each thing that Windows programs share. "probe" prints those that it finds.
 * "install" makes it a service, which leaves C:\served.txt. */
#include <winsock2.h>

#include <assert.h>
#include <stdio.h>

#define PIPE "\\\\.\\pipe\\neighbour"

static struct sockaddr_in port(void) {
    assert(WSAStartup(MAKEWORD(2, 2), &(WSADATA){0}) == 0);
    return (struct sockaddr_in){AF_INET, htons(80), {.S_un.S_addr = htonl(INADDR_LOOPBACK)}};
}

static const char *word;

static DWORD serve(void *listener) {
    for (SOCKET client; (client = accept((SOCKET)listener, 0, 0)) != INVALID_SOCKET; closesocket(client))
        send(client, word, strlen(word), 0);
    return 1;
}

static LRESULT answer(HWND window, UINT message, WPARAM w, LPARAM l) {
    if (message == RegisterWindowMessageA("neighbour"))
        puts("got a message"), fflush(stdout);
    return DefWindowProcA(window, message, w, l);
}

static int offer(void) {
    if (CreateMutexA(0, 0, "Global\\neighbour") && GetLastError() == ERROR_ALREADY_EXISTS)
        return puts("already running"), 9;
    assert(CreateNamedPipeA(PIPE, PIPE_ACCESS_DUPLEX, 0, 1, 0, 0, 0, 0) != INVALID_HANDLE_VALUE);
    assert(CreateFileMappingA(INVALID_HANDLE_VALUE, 0, PAGE_READWRITE, 0, 4096, "Global\\section"));

    RegisterClassA(&(WNDCLASSA){.lpfnWndProc = answer, .lpszClassName = "neighbour"});
    HWND window = CreateWindowA("neighbour", word, WS_OVERLAPPEDWINDOW | WS_VISIBLE, 0, 0, 200, 200, 0, 0, 0, 0);
    while (!OpenClipboard(window))
        Sleep(10);
    assert(EmptyClipboard() && SetClipboardData(CF_TEXT, strcpy(GlobalAlloc(GMEM_FIXED, 64), word)) && CloseClipboard());

    struct sockaddr_in address = port();
    SOCKET listener = socket(AF_INET, SOCK_STREAM, 0);
    assert(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 8) == 0);
    CreateThread(0, 0, serve, (void *)listener, 0, 0);

    puts("ready"), fflush(stdout);
    for (MSG message; GetMessageA(&message, 0, 0, 0);)
        DispatchMessageA(&message);
    return 1;
}

static BOOL look_at(HWND window, LPARAM unused) {
    char text[64];
    if (GetClassNameA(window, text, sizeof text) && strcmp(text, "neighbour") == 0)
        GetWindowTextA(window, text, sizeof text), printf("window %s, ", text);
    return TRUE;
}

static int probe(void) {
    if (OpenMutexA(SYNCHRONIZE, 0, "Global\\neighbour"))
        printf("mutex, ");
    if (CreateFileA(PIPE, GENERIC_READ, 0, 0, OPEN_EXISTING, 0, 0) != INVALID_HANDLE_VALUE)
        printf("pipe, ");
    if (OpenFileMappingA(FILE_MAP_READ, 0, "Global\\section"))
        printf("section, ");
    EnumWindows(look_at, 0);
    SendMessageA(HWND_BROADCAST, RegisterWindowMessageA("neighbour"), 0, 0);
    while (!OpenClipboard(0))
        Sleep(10);
    if (GetClipboardData(CF_TEXT))
        printf("clipboard %s, ", (char *)GlobalLock(GetClipboardData(CF_TEXT)));
    return !CloseClipboard();
}

static void control(DWORD order) {}

static void service(DWORD argc, char **argv) {
    fclose(fopen("C:\\served.txt", "w"));
    SERVICE_STATUS running = {SERVICE_WIN32_OWN_PROCESS, SERVICE_RUNNING};
    SetServiceStatus(RegisterServiceCtrlHandlerA("neighbour", control), &running);
}

static int install(void) {
    char path[MAX_PATH];
    GetModuleFileNameA(0, path, sizeof path);
    return !CreateServiceA(OpenSCManagerA(0, 0, SC_MANAGER_ALL_ACCESS), "neighbour", 0, SERVICE_ALL_ACCESS,
                           SERVICE_WIN32_OWN_PROCESS, SERVICE_AUTO_START, SERVICE_ERROR_NORMAL, path, 0, 0, 0, 0, 0);
}

int main(int argc, char **argv) {
    if (argc < 2)
        return !StartServiceCtrlDispatcherA((SERVICE_TABLE_ENTRYA[]){{"neighbour", service}, {0}});
    word = argv[2];
    return strcmp(argv[1], "offer") == 0 ? offer() : strcmp(argv[1], "probe") == 0 ? probe() : install();
}
