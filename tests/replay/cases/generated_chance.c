/* Generated code asks the processor: in memory that stays writable, and in memory that is sealed first. */
#include "case.h"
#include <setjmp.h>

static sigjmp_buf out;
static void lacking(int signal) { siglongjmp(out, 1); }

int main(void) {
    /* push rbx; mov eax, 1; cpuid; mov eax, ebx; pop rbx; ret, and: rdrand rax; ret */
    static const char ask[] = "\x53\xb8\x01\0\0\0\x0f\xa2\x89\xd8\x5b\xc3", draw[] = "\x48\x0f\xc7\xf0\xc3";
    signal(SIGILL, lacking);
    for (int sealed = 0; sealed < 2; sealed++) {
        char *code = mmap(0, 8192, PROT_READ | PROT_WRITE | (sealed ? 0 : PROT_EXEC), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        const char *pieces[] = {ask, draw};
        for (int i = 0; i < 2; i++) {
            check(!sealed || mprotect(code, 8192, PROT_READ | PROT_WRITE) == 0);
            memcpy(code + 5000 * i, pieces[i], i ? sizeof draw : sizeof ask);
            check(!sealed || mprotect(code, 8192, PROT_READ | PROT_EXEC) == 0);
            if (!sigsetjmp(out, 1)) say("%lx\n", ((long (*)(void))(code + 5000 * i))());
        }
        check(sealed || read(open("/dev/urandom", O_RDONLY), code + 100, 8) == 8);
    }
}
