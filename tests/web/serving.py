"""`jobscribe ui` as a user starts it."""

import http.client
import json
import subprocess
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from tests.cli.command import BIN, Cli
from tests.record.volumes import TestRun


class Ui:
    def __init__(self, cli: Cli, *flags: str) -> None:
        self._command, self._env = [BIN / "jobscribe", "ui", *flags], cli.env
        self._errors = cli.home / "ui.err"
        self.port = 0
        self.start()

    def start(self) -> None:
        """On the port that it had before."""
        with self._errors.open("ab") as errors:
            command = [*self._command, "--port", str(self.port)]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=self._env)
        with self.process.stdout as out:
            self.url = out.readline().decode().strip().removesuffix("/")
        assert self.url, self._errors.read_text()
        self.port = urlsplit(self.url).port

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
        assert "Traceback" not in self._errors.read_text(), self._errors.read_text()

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120))

    def get(self, path: str, headers: dict[str, str] | None = None) -> tuple[int, bytes]:
        with self.connect() as connection:
            connection.request("GET", path, headers=headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def json(self, path: str) -> Any:
        status, body = self.get(path)
        assert status == 200, body
        return json.loads(body)


def path_of(run: TestRun) -> str:
    return f"/jobs/{run.info.job}/{run.info.run}"
