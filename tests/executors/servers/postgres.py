"""A temporary PostgreSQL server for the tests."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.executors.servers import find_free_port, get_shared_server
from tests.support.waiting import wait_until

PASSWORD = "tiger/lily@42"


class PostgresServer:
    def __init__(self, initdb):
        self.port = find_free_port()
        self.url = f"postgresql://lab:tiger%2Flily%4042@127.0.0.1:{self.port}/postgres"
        # PostgreSQL refuses to run as root, and other users cannot access pytest's temporary directories.
        self._directory = Path(tempfile.mkdtemp(prefix="reachlab-postgres-"))
        self._process_options = (
            {"user": "nobody", "cwd": self._directory} if os.geteuid() == 0 else {"cwd": self._directory}
        )
        (self._directory / "password").write_text(PASSWORD)
        if "user" in self._process_options:
            shutil.chown(self._directory, "nobody")
        options = ["--no-sync", "--auth=md5", "--pwfile=password", "--encoding=UTF8", "--locale=C"]
        subprocess.run(
            [initdb, "-D", "data", "-U", "lab", *options],
            check=True,
            capture_output=True,
            **self._process_options,
        )
        command = [
            Path(initdb).resolve().with_name("postgres"),
            "-D",
            "data",
            "-F",
            "-k",
            "",
            "-h",
            "127.0.0.1",
        ]
        self._process = subprocess.Popen(
            [*command, "-p", str(self.port)], stderr=subprocess.DEVNULL, **self._process_options
        )

    def start(self):
        wait_until(self._is_ready, timeout=60)
        return self

    def kill(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self._directory)

    def run_query(self, query):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else None

    def _is_ready(self):
        try:
            return self.run_query("SELECT 1")
        except psycopg.OperationalError:
            return False


def get_postgres_server(request):
    initdb_paths = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), reverse=True)
    if pg_config := shutil.which("pg_config"):
        initdb_paths.append(
            subprocess.run([pg_config, "--bindir"], capture_output=True, text=True).stdout.strip() + "/initdb"
        )
    initdb = request.getfixturevalue("program")("initdb", *initdb_paths)
    return get_shared_server(request, "postgres", lambda: PostgresServer(initdb))
