# The compiler's and collector's threads, a worker on shared memory, and a server.
main() {
    node -e '
        const {Worker} = require("worker_threads"), http = require("http");
        const counts = new Int32Array(new SharedArrayBuffer(8));
        new Worker("const c = require(\"worker_threads\").workerData; while (!Atomics.load(c, 1)) c[0]++", {eval: true, workerData: counts})
            .on("online", () => {
                let length = 0;
                for (let i = 0; i < 200000; i++) length += JSON.stringify([i, Math.random()]).length;
                Atomics.store(counts, 1, 1);
                console.log(length, counts[0]);
            });
        const server = http.createServer((_, reply) => reply.end(String(process.hrtime.bigint()))).listen(0, "127.0.0.1", () =>
            http.get({host: "127.0.0.1", port: server.address().port, agent: false}, reply =>
                reply.on("data", data => console.log(String(data))).on("end", () => server.close())));'
}
