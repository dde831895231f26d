"""serve | HOST: an HTTPS server that runs until its stdin ends, or a client that times requests."""

import http.client
import http.server
import json
import os
import ssl
import subprocess
import sys
import threading
import time


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")


def serve() -> None:
    new = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=server"
    names = "-addext subjectAltName=DNS:secret.test,DNS:narrowed.test"
    files = "-keyout server.key -out server.pem"
    subprocess.run(f"{new} {names} {files}".split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


def request(connection: http.client.HTTPSConnection) -> float:
    started = time.perf_counter()
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    connection.request("GET", "/org-9/project/file", headers=headers)
    if connection.getresponse().read() != b"hello":
        raise ConnectionError("the request was refused")
    return (time.perf_counter() - started) * 1000


if sys.argv[1] == "serve":
    serve()
else:
    kept_open = http.client.HTTPSConnection(sys.argv[1])
    print(json.dumps({"millis": [request(kept_open) for _ in range(200)]}))
