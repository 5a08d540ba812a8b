"""Prints, for each `tcp/HOST/PORT` or `udp/HOST/PORT`, whether an echo comes back."""

import socket
import sys

for target in sys.argv[1:]:
    transport, host, port = target.split("/")
    kind = socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=kind)[0]
        with socket.socket(family, kind) as peer:
            peer.connect(address)
            peer.send(b"echo")
            if transport == "tcp":
                peer.shutdown(socket.SHUT_WR)
            print(peer.recv(9).decode())
    except socket.gaierror:
        print("unknown")
    except OSError:
        print("refused")
