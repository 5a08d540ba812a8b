// An API that gives its credentials back in every way it can, by HTTP/1.1, HTTP/2 and WebSocket. It prints each request's
// version, host and credentials.

const crypto = require("crypto"), fs = require("fs"), zlib = require("zlib");

const pause = () => new Promise((resume) => setTimeout(resume, 2));
let release;

const pages = {
  "/": (said, reply) => reply.end(`${said}\n`),
  "/agent": (_, reply, request) => reply.end(`${Buffer.from(request.headers["user-agent"]).reverse()}\n`),
  "/head": (said, reply, request) => {
    if (request.httpVersion == "1.1") reply.statusMessage = said;
    reply.setHeader("echo", said);
    reply.setHeader("trailer", "late-echo");
    reply.addTrailers({ "late-echo": said });
    reply.write("text\n");
    reply.end();
  },
  "/drip": async (said, reply) => {
    for (const letter of `${said}\n`) reply.write(letter), await pause();
    reply.end();
  },
  "/spelt": (said, reply) => reply.end([encodeURIComponent(said), said.replaceAll("/", "\\/"), btoa(said), ""].join("\n")),
  "/range": (said, reply, request) => reply.end(request.headers.range ? said.slice(7, 20) : `${said}\n`),
  "/digest": (_, reply, request) => {
    const digest = crypto.createHash("md5");
    request.on("data", (data) => digest.update(data)).on("end", () => reply.end(`${digest.digest("hex")}\n`));
  },
  "/big": (_, reply) => fs.createReadStream("big").pipe(reply),
  "/cut": (said, reply, request) => {
    reply.write(said.slice(0, -2), () => setTimeout(() => (reply.stream ?? request.socket).destroy(new Error()), 20));
  },
  // The second event comes only once the client has had the first, and has asked for /release.
  "/events": (said, reply, request) => {
    const isZipped = /gzip/.test(request.headers["accept-encoding"]);
    const out = isZipped ? zlib.createGzip({ flush: zlib.constants.Z_SYNC_FLUSH }) : reply;
    if (isZipped) reply.setHeader("content-encoding", "gzip"), out.pipe(reply);
    release = () => out.end(`data: ${said}\n\n`);
    out.write("data: sk-live\n\n");
  },
  "/last": (_, reply) => (reply.stream.session.close(), reply.end("last\n")),
  "/release": (_, reply) => (release(), reply.end()),
  "/repository/info/refs": (said, reply) => {
    if (!said) reply.writeHead(401, { "www-authenticate": "Basic realm=git" });
    reply.end(`${"1".repeat(40)}\trefs/heads/main\n`);
  },
  "/repository/HEAD": (_, reply) => reply.end("ref: refs/heads/main\n"),
};
for (const [coding, pack] of [["gzip", zlib.gzipSync], ["deflate", zlib.deflateSync], ["br", zlib.brotliCompressSync]]) {
  pages[`/${coding}`] = (said, reply) => {
    const body = pack(`${" ".repeat(1 << 20)}${said}\n`);
    reply.writeHead(200, { "content-encoding": coding, "content-length": body.length }).end(body);
  };
}

function credentials(request) {
  const said = request.headers.authorization ?? request.headers["x-api-key"] ?? "";
  const plain = said.startsWith("Basic ") ? atob(said.slice(6)) : said;
  console.log(request.httpVersion, request.headers[":authority"] ?? request.headers.host, plain);
  return said;
}

const options = { key: fs.readFileSync("api.key"), cert: fs.readFileSync("api.crt"), allowHTTP1: true };
const server = require("http2").createSecureServer(options, (request, reply) => {
  for (const it of [request.socket, reply.stream]) it?.on("error", () => {});
  pages[request.url.split("?")[0]](credentials(request), reply, request);
});

// It sends the credentials in two frames with a ping between them, and then gives back one message of the client's.
server.on("upgrade", async (request, socket) => {
  const said = credentials(request);
  const frame = (kind, data) => Buffer.concat([Buffer.from([kind, data.length]), Buffer.from(data)]);
  const extensions = request.headers["sec-websocket-extensions"] ? "Sec-WebSocket-Extensions: permessage-deflate\r\n" : "";
  socket.on("error", () => {}).on("data", (sent) => {
    socket.end(frame(0x81, sent.subarray(6).map((byte, at) => byte ^ sent[2 + (at % 4)])));
  });
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n${extensions}\r\n`);
  for (const part of [frame(0x01, said.slice(0, 25)), frame(0x89, said), frame(0x80, said.slice(25))]) {
    socket.write(part), await pause();
  }
});

server.listen(443, "::", () => console.log("ready"));
