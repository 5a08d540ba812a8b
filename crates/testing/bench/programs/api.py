"""api.py serve: an HTTPS server for api.test. api.py call: prints the median milliseconds that a request takes on an open
connection, and that a streamed event takes to arrive."""

import http.client
import os
import socket
import ssl
import statistics
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REQUESTS, EVENTS, BODY = 1000, 100, b"x" * 2000


class Api(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for _ in range(EVENTS):
            time.sleep(0.01)
            event = b"data: %f\n" % time.monotonic()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
            self.wfile.flush()
        self.wfile.write(b"0\r\n\r\n")


def serve():
    server, context = ThreadingHTTPServer(("", 443), Api), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("site.crt", "site.key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print("ready", flush=True)
    server.serve_forever()


def call():
    connection, headers = http.client.HTTPSConnection("api.test"), {"Authorization": f"Bearer {os.environ['KEY']}"}
    connection.connect()
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    # It goes in one write. passt's socket would hold a second until the server's delayed ACK, and hide what is measured.
    head = f"POST / HTTP/1.1\r\nHost: api.test\r\nAuthorization: {headers['Authorization']}\r\nContent-Length: {len(BODY)}"
    whole = head.encode() + b"\r\n\r\n" + BODY

    def request():
        start = time.monotonic()
        connection.sock.sendall(whole)
        reply = http.client.HTTPResponse(connection.sock)
        reply.begin()
        reply.read()
        return time.monotonic() - start

    requests = [request() for _ in range(REQUESTS)]
    connection.request("GET", "/", headers=headers)
    events = [time.monotonic() - float(line.split()[1]) for line in connection.getresponse()]
    print(*(statistics.median(times) * 1000 for times in (requests, events)))


{"serve": serve, "call": call}[sys.argv[1]]()
