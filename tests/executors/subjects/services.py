"""A tool of each kind that calls a service, each on a real server."""

import json
import sqlite3
import sys

from tests.executors.servers import SERVERS_DIRECTORY, ServerProcess, get_shared_server
from tests.executors.servers.postgres import get_postgres_server
from tests.executors.servers.web import RecordingHttpServer
from tests.executors.subjects import FAILURE_MESSAGE, FLOOD_BYTES, SLEEP_SECONDS, Subject


class HttpSubject(Subject):
    name = "http"

    def set_up(self):
        self.server = self.cleanup.enter_context(RecordingHttpServer(self.build_response))

    def build_response(self, _, request):
        action, text = request.path.removeprefix("/"), json.loads(request.body)["text"]
        self.server.shutdown_event.wait({"sleep": SLEEP_SECONDS, "hang": 600}.get(action, 0))
        responses = {"fail": (400, {}, FAILURE_MESSAGE), "crash": None}
        return responses.get(action, (200, {}, b"x" * FLOOD_BYTES if action == "flood" else text))

    def build_definition(self):
        return {"executor": {"kind": "http", "method": "POST", "url": self.server.url + "/{action}"}}


class McpStdioSubject(Subject):
    name = "mcp-stdio"

    def build_definition(self):
        return {
            "executor": {
                "kind": "mcp",
                "command": sys.executable,
                "args": ["-P", str(SERVERS_DIRECTORY / "mcp_probe.py")],
            }
        }


class McpHttpSubject(Subject):
    name = "mcp-http"
    has_reconnect_delay = True

    def set_up(self):
        self.server = get_shared_server(self.request, "mcp", lambda: ServerProcess("mcp_probe.py"))

    def build_definition(self):
        return {"executor": {"kind": "mcp", "url": f"http://{self.server.address}/mcp"}}

    def restart_server(self):
        self.server.restart()


class GrpcSubject(McpHttpSubject):
    name = "grpc"

    def set_up(self):
        self.server = get_shared_server(self.request, "grpc", lambda: ServerProcess("grpc_probe.py"))

    def build_definition(self):
        return {
            "executor": {"kind": "grpc", "endpoints": self.server.address, "method": "probe.Probe/RunAction"}
        }

    def extract_text(self, value):
        return value["text"]


class SqliteSubject(Subject):
    name = "sqlite"
    failure_message = "integer overflow"
    skip_reasons = {"crash": "the database is a library, with no server process"}  # noqa: RUF012
    query = f"""
        WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE :action = 'hang')
        SELECT CASE :action
            WHEN 'fail' THEN abs(-9223372036854775807 - max(n))
            WHEN 'flood' THEN hex(zeroblob({FLOOD_BYTES // 2} + max(n)))
            ELSE :text END AS text
        FROM up"""

    def set_up(self):
        sqlite3.connect(self.directory / "empty.db").close()
        self.url = "sqlite:///empty.db"

    def build_definition(self):
        return {"executor": {"kind": "sql", "url": self.url, "query": self.query}}

    def extract_text(self, value):
        return value["rows"][0]["text"]


class PostgresSubject(SqliteSubject):
    name = "postgres"
    failure_message = FAILURE_MESSAGE
    skip_reasons = {}  # noqa: RUF012
    query = "SELECT probe(:action, :text) AS text"

    def set_up(self):
        server = get_postgres_server(self.request)
        self.url = server.url
        server.run_query(f"""
            CREATE OR REPLACE FUNCTION probe(action text, content text) RETURNS text
            LANGUAGE plpgsql AS $$ BEGIN
                IF action = 'fail' THEN RAISE '{FAILURE_MESSAGE}'; END IF;
                IF action = 'crash' THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
                PERFORM pg_sleep(
                    CASE action WHEN 'sleep' THEN {SLEEP_SECONDS} WHEN 'hang' THEN 600 ELSE 0 END);
                RETURN CASE action WHEN 'flood' THEN repeat('x', {FLOOD_BYTES}) ELSE content END;
            END $$""")
