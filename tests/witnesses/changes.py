"""Changes files in every way that could make an honest log seem to differ from them, or from the kernel's counts."""

import ctypes, fcntl, mmap, os, resource, signal
from os import O_APPEND, O_CREAT, O_RDWR, O_TMPFILE, O_WRONLY

libc = ctypes.CDLL(None)


def fails(call, *args):
    try:
        call(*args)
    except OSError:
        return
    raise AssertionError(call)


file = os.open("odd", O_RDWR | O_CREAT)
for _ in range(3):
    os.writev(file, [b"abc", b"", b"defghijkl"])
    os.pwrite(file, b"far away", 1 << 36)
    os.ftruncate(file, 20)
    os.posix_fallocate(file, 0, 9000)
    os.pwritev(file, [b"at the end"], 0, os.RWF_APPEND)
    assert libc.fallocate(file, 3, ctypes.c_long(2), ctypes.c_long(5)) == 0
    assert libc.write(file, 8, 9) == -1
os.write(file, bytes(2 << 20))
os.truncate("odd", 5000)

with mmap.mmap(file, 5000) as memory:
    memory[:5] = b"first"
    os.pwrite(file, b"second", 4090)
os.pwrite(file, b"third", 2)
os.pwrite(file, b"fourth", 3)
kept = mmap.mmap(file, 5000)
kept[:5] = b"fifth"

source, (out, into) = os.open("old", os.O_RDONLY), os.pipe()
copy = os.open("copy", O_WRONLY | O_CREAT, 0)
os.write(copy, b"unreadable for now")
os.fchmod(copy, 0o600)
for _ in range(3):
    os.sendfile(copy, source, None, 999)
    os.copy_file_range(source, copy, 5000, 7, 300)
    os.write(into, b"through a pipe")
    os.splice(out, copy, 99)

log = os.open("old", O_WRONLY | O_APPEND)
os.write(log, b"appended")
os.pwrite(log, b"appended too", 0)
fcntl.fcntl(log, fcntl.F_SETFL, 0)
os.pwrite(log, b"overwritten", 5)
os.pwrite(log, b"and again", 9)

os.write(os.open(".", O_TMPFILE | O_WRONLY), b"nameless")
os.write(os.open("/proc/self/comm", O_WRONLY), b"renamed")
leased = os.open("leased", O_WRONLY | O_CREAT)
fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_UNLCK)
os.write(os.open("bad", O_WRONLY | O_CREAT, 0o700), b"no program")
fails(os.execv, "bad", ["bad"])
fails(os.execv, "/dev/null", ["null"])

if os.fork() == 0:
    resource.setrlimit(resource.RLIMIT_CORE, (min(1 << 16, resource.getrlimit(resource.RLIMIT_CORE)[1] % 2**63),) * 2)
    os.abort()
os.wait()

resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
assert [os.write(leased, b"1234567") for _ in range(2)] == [7, 3]
fails(os.write, leased, b"more")
os._exit(0)
