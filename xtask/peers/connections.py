"""HOST PORT COUNT SIZE: times connections that each look the host up and download SIZE bytes."""

import json
import socket
import sys
import time


def download(host: str, port: int, size: int, buffer: bytearray) -> float:
    started = time.perf_counter()
    with socket.create_connection((host, port)) as connection:
        connection.sendall(size.to_bytes(8, "big"))
        while size:
            received = connection.recv_into(buffer)
            if not received:
                raise ConnectionError("the download was cut short")
            size -= received
    return (time.perf_counter() - started) * 1000


port, count, size = map(int, sys.argv[2:])
buffer = bytearray(1 << 20)
print(json.dumps({"millis": [download(sys.argv[1], port, size, buffer) for _ in range(count)]}))
