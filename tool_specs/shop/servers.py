"""The shop's database, HTTP API and gRPC service, on loopback. All the data is made up."""

import json
import os
import secrets
import sqlite3
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc

PRICES = {"kettle": 34.5, "lamp": 59.0, "mug": 8.0}
ORDERS = [("Acme", 69.0), ("Acme", 8.0), ("Globex", 59.0), ("Acme", 34.5)]
ROUTES = {7: ["Rotterdam", "Cologne", "Basel"]}


def start():
    """Start the servers, and set the variables that shop.yaml reads. Close the result to stop them."""
    cleanup = ExitStack()
    database_path = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "shop.db"
    with closing(sqlite3.connect(database_path)) as connection, connection:
        connection.execute("CREATE TABLE orders (customer text, total real)")
        connection.executemany("INSERT INTO orders VALUES (?, ?)", ORDERS)

    http_server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), PricesHandler))
    threading.Thread(target=http_server.serve_forever, daemon=True).start()
    cleanup.callback(http_server.shutdown)

    sys.path.append(str(Path(__file__).parent))  # gRPC looks for the .proto file there.
    messages, services = grpc.protos_and_services("parcels.proto")
    grpc_server = grpc.server(ThreadPoolExecutor(4))
    services.add_ParcelsServicer_to_server(ParcelsServicer(messages.Stop), grpc_server)
    port = grpc_server.add_insecure_port("127.0.0.1:0")
    grpc_server.start()
    cleanup.callback(grpc_server.stop, None)

    os.environ.update(
        SHOP_DATABASE=f"sqlite:///{database_path}",
        SHOP_PRICES=f"http://127.0.0.1:{http_server.server_port}",
        SHOP_KEY=secrets.token_hex(),
        SHOP_PARCELS=f"127.0.0.1:{port}",
        SHOP_PYTHON=sys.executable,
    )
    return cleanup


class PricesHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        product = self.path.removeprefix("/prices/")
        if self.headers["X-Key"] != os.environ["SHOP_KEY"]:
            return self.send_error(401)
        if product not in PRICES:
            return self.send_error(404)
        if self.command == "PUT":
            PRICES[product] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["euros"]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        return self.wfile.write(json.dumps({"product": product, "euros": PRICES[product]}).encode())

    do_PUT = do_GET

    def log_message(self, *_):
        pass


class ParcelsServicer:
    def __init__(self, stop_type):
        self.stop_type = stop_type

    def TrackParcel(self, request, context):
        if request.number not in ROUTES:
            context.abort(grpc.StatusCode.NOT_FOUND, f"There is no parcel {request.number}.")
        for city in ROUTES[request.number]:
            yield self.stop_type(place=city)
            time.sleep(0.4)  # Delay each message so that streaming is visible.
