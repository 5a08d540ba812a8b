"""Uses sockets in every way that could make an honest log seem to differ from the gate's bytes."""

import os, socket, threading
from socket import AF_INET, MSG_MORE, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, SHUT_WR, SOCK_DGRAM

ECHO = ("203.0.113.10", 7)


def drain(peer):
    return b"".join(iter(lambda: peer.recv(70000), b""))


def passed(peer):
    one, other = socket.socketpair()
    socket.send_fds(one, [b"x"], [peer.fileno()])
    return socket.socket(fileno=socket.recv_fds(other, 1, 1)[1][0])


for host in "one.test", "six.test":
    with socket.create_connection((host, 70)) as peer, open(__file__, "rb") as source:
        peer.sendmsg([b"abc", b"", b"defgh"])
        peer.sendall(os.urandom(200000))
        peer.sendfile(source)
        peer.sendfile(source, 9, 99)
        if os.fork() == 0:
            os.dup2(peer.fileno(), 1)
            os.execv("/bin/echo", ["echo", "from", "another program"])
        os.wait()
        peer.recv(5, MSG_PEEK)
        peer.recvmsg_into([bytearray(3), bytearray(70)])
        peer.recv(9, MSG_TRUNC)
        os.splice(peer.fileno(), os.pipe()[1], 99)
        rest = b""
        while not rest.endswith(b"program\n"):
            rest += peer.recv(70000)

# These end with a reply unread: by a close, by a shutdown, and by one through a descriptor that is new to its process.
for end in socket.socket.close, lambda it: it.shutdown(SHUT_WR), lambda it: passed(it).shutdown(SHUT_WR):
    with socket.create_connection((ECHO[0], 70)) as peer:
        peer.sendall(b"never read")
        peer.recv(1, MSG_PEEK)
        end(peer)

# One is refused, and one opens with its first send.
assert socket.socket().connect_ex((ECHO[0], 8)) != 0
with socket.socket() as peer:
    peer.sendto(b"early", socket.MSG_FASTOPEN, (ECHO[0], 70))
    peer.recv(5, MSG_WAITALL)

with socket.socket(AF_INET, SOCK_DGRAM) as peer:
    for _ in range(3):
        peer.sendto(b"the same each time", ECHO)
        peer.recvfrom(4)
    peer.connect(ECHO)
    peer.send(b"in two", MSG_MORE)
    peer.send(b" parts")
    assert peer.recv(99) == b"in two parts"
    peer.send(b"never read")

with socket.create_connection((open("/etc/resolv.conf").read().split("nameserver")[1].split()[0], 53)) as peer:
    peer.sendall(b"\0\x1a" + b"\0\1\1\0\0\1" + bytes(6) + b"\3one\4test\0\0\1\0\1")
    peer.recv(2, MSG_WAITALL)


def answer():
    with server.accept()[0] as peer:
        peer.sendall(drain(peer))


server = socket.create_server(("127.0.0.1", 7000))
inside = threading.Thread(target=answer)
inside.start()
with socket.create_connection(("127.0.0.1", 7000)) as peer:
    peer.sendall(b"from within")
    peer.shutdown(SHUT_WR)
    drain(peer)
inside.join()
print("ready", flush=True)
answer()
answer()
