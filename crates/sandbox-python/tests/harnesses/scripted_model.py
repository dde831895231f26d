"""A chat completions server on loopback that makes given tool calls, one at a time."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def scripted_model(calls):
    """Gives the server's URL, and the list that the tools' results will be put in."""
    results = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *unused):
            pass

        def do_GET(self):
            self.send_error(404)

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "messages" not in request:
                return self.send_error(404)
            message, reason = {"role": "assistant", "content": "done"}, "stop"
            if request.get("tools"):
                results[:] = [m["content"] for m in request["messages"] if m["role"] == "tool"]
                if len(results) < len(calls):
                    name, arguments = calls[len(results)]
                    function = {"name": name, "arguments": json.dumps(arguments)}
                    call = {
                        "index": 0,
                        "id": f"c{len(results)}",
                        "type": "function",
                        "function": function,
                    }
                    message, reason = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
            streams = request.get("stream")
            choice = {
                "index": 0,
                "delta" if streams else "message": message,
                "finish_reason": reason,
            }
            body = json.dumps({"id": "1", "created": 0, "model": "scripted", "choices": [choice]})
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.end_headers()
            self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streams else body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", results
        finally:
            server.shutdown()
