"""registry.py make: writes packages for npm and pip under sites/, and a project that needs them all. registry.py serve:
gives them out by HTTPS."""

import base64
import hashlib
import io
import json
import ssl
import sys
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SITES = Path("sites")
# Real text of real sizes, which pip can compile.
SOURCES = [path.read_bytes() for path in sorted(Path(json.__file__).parents[1].glob("[ex]*/**/*.py"))]


def publish(url: str, content: bytes) -> str:
    (SITES / url).parent.mkdir(parents=True, exist_ok=True)
    (SITES / url).write_bytes(content)
    return f"https://{url}"


def files(name: str, count: int, suffix: str) -> dict[str, bytes]:
    texts = (SOURCES[number % len(SOURCES)] + f"# {name}\n".encode() for number in range(count))
    return {f"lib{number // 10}/file{number}{suffix}": text for number, text in enumerate(texts)}


def npm_package(name: str) -> dict[str, str]:
    manifest = json.dumps({"name": name, "version": "1.0.0"}).encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in {"package.json": manifest, **files(name, 24, ".js")}.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text))
    digest = base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    url = publish(f"registry.npmjs.org/{name}-1.0.0.tgz", packed.getvalue())
    return {"version": "1.0.0", "resolved": url, "integrity": f"sha512-{digest}"}


def wheel(name: str) -> None:
    content = {f"{name}/{path}": text for path, text in files(name, 50, ".py").items()}
    about = f"{name}-1.0.dist-info"
    content[f"{about}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n".encode()
    content[f"{about}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    content[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in content).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in content.items():
            archive.writestr(path, text)
    url = publish(f"files.pythonhosted.org/{name}-1.0-py3-none-any.whl", packed.getvalue())
    publish(f"pypi.org/simple/{name}/index.html", f"<a href='{url}'>{name}</a>".encode())


def make() -> None:
    names = [f"part{number}" for number in range(200)]
    project = {"dependencies": dict.fromkeys(names, "1.0.0")}
    locked = {"": project, **{f"node_modules/{name}": npm_package(name) for name in names}}
    Path("package.json").write_text(json.dumps(project))
    Path("package-lock.json").write_text(json.dumps({"lockfileVersion": 3, "packages": locked}))
    for name in names[:30]:
        wheel(name)
    Path("requirements.txt").write_text("\n".join(names[:30]))


class Registry(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def do_GET(self) -> None:
        is_page = self.path.endswith("/")
        body = (SITES / self.headers["Host"] / self.path[1:] / ("index.html" if is_page else "")).read_bytes()
        kind = b"text/html" if is_page else b"application/octet-stream"
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s" % (kind, len(body), body))


def serve() -> None:
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("", 443), Registry)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("site.crt", "site.key")
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    print("ready", flush=True)
    server.serve_forever()


{"make": make, "serve": serve}[sys.argv[1]]()
