"""One server for many sites: HTTP on 80 and 8000, and TLS on 443 and 8443. It prints the name in each handshake and
request, and answers with the digest of the request's body."""

import hashlib
import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def do_GET(self):
        print("http", self.headers["Host"].split(":")[0], flush=True)
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
            self.wfile.write(self.rfile.read(3))
            return
        digest = hashlib.md5(self.body()).hexdigest().encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 33\r\n\r\n" + digest + b"\n")

    do_PUT = do_GET


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("site.pem")
context.sni_callback = lambda _, name, __: print("tls", name, flush=True)
for port in 80, 8000, 443, 8443:
    server = socketserver.ThreadingTCPServer(("203.0.113.10", port), Site)
    if port % 1000 == 443:
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever).start()
print("ready", flush=True)
