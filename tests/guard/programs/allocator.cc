// Holds the allocator to what programs expect of malloc and new, with no misuse. It talks all the while, so that audits
// race with it.
#include <atomic>
#include <cassert>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <malloc.h>
#include <new>
#include <random>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

extern "C" void *__libc_malloc(size_t);

static long resident_megabytes() {
    long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    fscanf(statm, "%*d %ld", &pages);
    fclose(statm);
    return pages >> 8;
}

static void the_family() {
    volatile size_t huge = SIZE_MAX - 8;
    for (size_t size : {0, 1, 24, 4096, 8185, 262136, 262137, 5 << 20}) {
        for (size_t alignment = 8; alignment <= 4 << 20; alignment *= 2) {
            void *object = memalign(alignment, size);
            assert(object && (uintptr_t)object % std::max<size_t>(alignment, 16) == 0 && malloc_usable_size(object) == size);
            free(memset(object, 1, size));
        }
        char *zeros = (char *)calloc(size, 1);
        for (size_t at = 0; at < size; at++) assert(!zeros[at]);
        free(zeros);
    }
    void *object;
    assert(posix_memalign(&object, 24, 8) == EINVAL && posix_memalign(&object, 64, huge) == ENOMEM);
    assert(!malloc(huge) && errno == ENOMEM && !calloc(huge, 2) && !reallocarray(nullptr, huge, 2) && !pvalloc(huge));
    assert(!realloc(object = strdup("kept"), huge) && !strcmp((char *)object, "kept") && !realloc(object, 0));
    assert(malloc_usable_size(pvalloc(1)) == 4096 && (uintptr_t)valloc(1) % 4096 == 0);
    errno = 7;
    free(malloc(1 << 20));
    assert(errno == 7);
    free(realloc(__libc_malloc(8), 80));
}

static void new_and_delete() {
    struct alignas(256) Wide { char byte; };
    Wide *wide = new Wide[3];
    assert((uintptr_t)wide % 256 == 0);
    delete[] wide;
    volatile size_t huge = SIZE_MAX / 4;
    assert(!new (std::nothrow) char[huge]);
    try {
        assert(!new char[huge]);
    } catch (const std::bad_alloc &) {
    }
}

// Threads resize and free each other's objects, each of which holds its own size at both ends.
static void churn(unsigned seed) {
    static std::atomic<size_t *> shared[512];
    std::mt19937 random(seed);
    for (int step = 0; step < 30000; step++) {
        size_t words = 1 + random() % (1ul << random() % (step % 64 ? 9 : 18));
        auto &place = shared[random() % 512];
        size_t *object = place.exchange(nullptr), old = object ? object[0] : 0;
        assert(!object || object[old - 1] == old);
        object = (size_t *)realloc(object, 8 * words);
        assert(!old || (object[0] == old && (old > words || object[old - 1] == old)));
        object[0] = object[words - 1] = words;
        free(place.exchange(object));
        if (step % 100 == 0) write(1, ".", 1);
        if (step % 5000 == 0) {
            pid_t child = fork();
            if (!child) free(malloc(8 * words)), _exit(0);
            int status;
            assert(waitpid(child, &status, 0) == child && !status);
        }
    }
}

static void memory_goes_back(size_t size) {
    long before = resident_megabytes();
    std::vector<void *> objects((100 << 20) / size);
    for (auto &object : objects) object = memset(malloc(size), 1, size);
    assert(resident_megabytes() > before + 50);
    for (auto object : objects) free(object);
    assert(resident_megabytes() < before + 40);
}

// A library's place, and so that of its relocations, is taken by the next.
static void libraries_come_and_go() {
    for (int round = 0; round < 30; round++) {
        void *library = dlopen(round % 3 ? "libresolv.so.2" : "libnss_hesiod.so.2", RTLD_NOW);
        assert(library);
        write(1, ".", 1), usleep(300);
        dlclose(library);
    }
}

int main() {
    the_family();
    new_and_delete();
    std::vector<std::thread> threads;
    for (unsigned seed = 0; seed < 4; seed++) threads.emplace_back(churn, seed);
    for (auto &thread : threads) thread.join();
    for (size_t size : {200, 20000, 2000000}) memory_goes_back(size);
    libraries_come_and_go();
    puts("done");
}
