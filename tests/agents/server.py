"""Stands in for registries and for the APIs of models, on ports 80 and 443.

A GET is answered from sites/HOST/PATH. A model has the agent run the shell command in the file `task`, and then says
"All done." Each request is printed as: METHOD HOST PATH CREDENTIAL
"""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def anthropic(request, task):
    has_shell = any(tool.get("name") == "Bash" for tool in request.get("tools", []))
    if has_shell and '"tool_result"' not in json.dumps(request["messages"]):
        block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
        delta, reason = {"type": "input_json_delta", "partial_json": json.dumps({"command": task})}, "tool_use"
    else:
        block, delta, reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": "All done."}, "end_turn"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(request, task):
    if any(item.get("type") == "function_call_output" for item in request["input"]):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "All done."}]}
    else:
        arguments = json.dumps({"cmd": task, "yield_time_ms": 30000})
        item = {"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": arguments}
    return [
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp_1"}},
    ]


def google(request, task):
    call = {"functionCall": {"name": "run_shell_command", "args": {"command": task}}}
    part = {"text": "All done."} if '"functionResponse"' in json.dumps(request["contents"]) else call
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


MODELS = {"/v1/messages": anthropic, "/v1/responses": openai, ":streamGenerateContent": google}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        file = Path("sites", self.headers["Host"], self.path.split("?")[0].lstrip("/"))
        file = file / "index.html" if file.is_dir() else file
        if "Upgrade" in self.headers or not file.is_file():
            return self.reply(426 if "Upgrade" in self.headers else 404, "text/plain", b"")
        self.reply(200, "text/html" if file.suffix == ".html" else "application/octet-stream", file.read_bytes())

    do_HEAD = do_GET

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        model = next((model for end, model in MODELS.items() if self.path.split("?")[0].endswith(end)), None)
        if not model:
            return self.reply(404, "application/json", b"{}")
        events = model(json.loads(body), Path("task").read_text())
        lines = (f"event: {it['type']}\n" if "type" in it else "" for it in events)
        text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(lines, events))
        self.reply(200, "text/event-stream", text.encode())

    def reply(self, status, kind, body):
        names = ("Authorization", "X-Api-Key", "X-Goog-Api-Key")
        credential = next((self.headers[name] for name in names if name in self.headers), "-")
        print(self.command, self.headers["Host"], self.path, credential, flush=True)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


plain, secure = (ThreadingHTTPServer(("", port), Handler) for port in (80, 443))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("site.crt", "site.key")
secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=plain.serve_forever, daemon=True).start()
print("ready", flush=True)
secure.serve_forever()
