"""`jobscribe debug`, with jdb and with debugpy."""

import json
import signal
import socket
import threading
from typing import BinaryIO

from tests.cli.command import Running
from tests.e2e.harness import GATE, Manifest, pod_spec
from tests.e2e.harness.kubectl import TIMEOUT, eventually
from tests.jdk import Jdb

DEBUGPY = """
import debugpy
debugpy.listen(5678)
print("listening")
debugpy.wait_for_client()
answer = 41
debugpy.breakpoint()
print("The answer is", answer)
"""
ECHO = """
import socket
server = socket.create_server(("127.0.0.1", 5678))
print("listening", flush=True)
peer = server.accept()[0]
peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
while data := peer.recv(65536):
    peer.sendall(data)
"""
FLOOD = 32 << 20
TALKER = f"""
import socket, threading
server = socket.create_server(("127.0.0.1", 5678))
print("listening", flush=True)
peer = server.accept()[0]
threading.Thread(target=peer.sendall, args=[b"y" * {FLOOD}]).start()
print("received", len(peer.makefile("rb").read({FLOOD})), flush=True)
peer.recv(1)
"""


def address_from(forwarder: Running) -> str:
    forwarder.wait_for_out(b"\n")
    return forwarder.out().decode().strip()


def test_example_waits_until_jdb_attaches_and_changes_it(namespace, jvm_jobs, ask, tmp_path):
    job = namespace.submit(jvm_jobs.example("debug"))
    forwarder = ask.start("debug", "debug", "-w", "1", "--listen", "0")
    address = address_from(forwarder)

    assert ask.wait_why(job, "WaitsForDebugger")["verdict"] == "Worker 1 waits for a debugger."
    assert b"Worker 1 waits for a debugger." in ask("queue").out
    assert "no port for a debugger" in ask.refusal("debug", "debug", "-w", "0")
    table = namespace.kubectl.exec("debug-0-0", "cat", "/proc/net/tcp", "/proc/net/tcp6").decode()
    rows = [row.split() for row in table.splitlines()]
    assert [row[1] for row in rows if row[1].endswith(f":{5005:04X}") and row[3] == "0A"] == ["0100007F:138D"]

    with Jdb(address, tmp_path / "jdb") as jdb:
        jdb.stop_in("Worker.report")
        ask.wait_why(job, "")
        assert b"debugger" not in ask("queue").out
        jdb.tell("set Worker.answer = 42", "= 42")
        jdb.tell("cont", "The application exited")

    job.wait_complete()
    assert job.log(1).endswith(b"The answer is 42\n")
    assert job.log(0).endswith(b"The answer is 41\n") and b"jdwp" not in job.log(0)
    assert forwarder.finish().code == 0


def test_follows_a_retry_and_why_tells_of_a_probe_that_ended_the_wait(namespace, jvm_jobs, ask, tmp_path):
    manifest = jvm_jobs.shell(
        "twice", "java -version; exit 1", debug={"workers": [0], "wait": True}, backoffLimit=1
    )
    probe = {"exec": {"command": ["test", "!", "-e", "/tmp/gate"]}, "periodSeconds": 1, "timeoutSeconds": 60}
    pod_spec(manifest)["containers"][0]["livenessProbe"] = probe | {"failureThreshold": 1}
    job = namespace.submit(manifest)
    forwarder = ask.start("debug", "twice", "-w", "0", "--listen", "0")

    with Jdb(address_from(forwarder), tmp_path / "jdb") as jdb:
        jdb.expect("main[1]")
        jdb.tell("cont", "The application exited")
    forwarder.wait_for_err("now forwarding to attempt 1")
    eventually(lambda: job.attempts()[-1]["debugger"] == "waiting", "the second JVM to wait")
    namespace.kubectl.wait_ready("twice-0-0")
    job.open_gate("0-0")

    job.wait_failed("BackoffLimitExceeded")
    assert b"before a debugger had attached to worker 0" in ask("why", "twice").out
    assert "StoppedInPlace" in forwarder.finish().err


def test_traffic_in_both_directions_at_once_arrives_whole(namespace, jobs, ask):
    namespace.submit(jobs.command("echo", ["python3", "-c", ECHO])).wait_log(0, b"listening")
    forwarder = ask.start("debug", "echo", "-w", "0", "--port", "5678", "--listen", "0")
    host, port = address_from(forwarder).split(":")
    messages = [b"%07d\n" % number for number in range(20_000)] + [b"x" * (16 << 20)]
    # A few at a time, so that reads and writes keep meeting.
    window = threading.Semaphore(4)

    with socket.create_connection((host, int(port)), TIMEOUT) as client, client.makefile("rb") as answers:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def send() -> None:
            for message in messages:
                window.acquire()
                client.sendall(message)

        threading.Thread(target=send, daemon=True).start()
        for message in messages:
            whole = answers.read(len(message)) == message
            assert whole, f"the connection broke at {message[:8]!r}"
            window.release()


def test_a_client_may_finish_a_long_write_before_it_reads(namespace, jobs, ask):
    job = namespace.submit(jobs.command("talker", ["python3", "-c", TALKER]))
    job.wait_log(0, b"listening")
    forwarder = ask.start("debug", "talker", "-w", "0", "--port", "5678", "--listen", "0")
    host, port = address_from(forwarder).split(":")

    with socket.create_connection((host, int(port)), TIMEOUT) as client, client.makefile("rb") as answers:
        client.sendall(b"x" * FLOOD)
        job.wait_log(0, b"received %d" % FLOOD)
        assert answers.read(FLOOD).count(b"y") == FLOOD


class Adapter:
    """Enough of the Debug Adapter Protocol to stop a program and change a variable."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._sent, self._heard = stream, 0, []

    def send(self, command: str, **arguments: object) -> None:
        self._sent += 1
        body = json.dumps({"seq": self._sent, "type": "request", "command": command, "arguments": arguments})
        self._stream.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        self._stream.flush()

    def wait(self, **fields: object) -> Manifest:
        while not (found := [each for each in self._heard if fields.items() <= each.items()]):
            length = int(self._stream.readline().partition(b":")[2])
            self._heard.append(json.loads(self._stream.read(len(b"\r\n") + length)))
        assert found[0].get("success", True), found[0]
        return found[0].get("body", {})

    def ask(self, command: str, **arguments: object) -> Manifest:
        self.send(command, **arguments)
        return self.wait(request_seq=self._sent)


def test_port_serves_debugpy_on_the_master(namespace, jvm_jobs, ask):
    manifest = jvm_jobs.shell(
        "py", "true", master=f'echo up; {GATE}; echo "$SOURCE" >/tmp/p.py; python3 /tmp/p.py'
    )
    manifest["spec"]["master"]["template"]["spec"]["containers"][0]["env"] = [
        {"name": "SOURCE", "value": DEBUGPY}
    ]
    job = namespace.submit(manifest)
    forwarder = ask.start("debug", "py", "-w", "master", "--port", "5678", "--listen", "0")
    host, port = address_from(forwarder).split(":")

    with socket.create_connection((host, int(port)), TIMEOUT) as early:
        assert early.recv(1) == b""
    forwarder.wait_for_err("nothing listens on port 5678 in pod py-jm-0")
    namespace.kubectl.wait_ready("py-jm-0")
    job.open_gate("jm-0")
    job.wait_log(-1, b"listening")
    with socket.create_connection((host, int(port)), TIMEOUT) as client, client.makefile("rwb") as stream:
        adapter = Adapter(stream)
        adapter.ask("initialize", adapterID="debugpy")
        adapter.send("attach", justMyCode=True)
        adapter.wait(event="initialized")
        adapter.ask("configurationDone")
        thread = adapter.wait(event="stopped")["threadId"]
        frame = adapter.ask("stackTrace", threadId=thread)["stackFrames"][0]["id"]
        adapter.ask("evaluate", expression="answer = 42", frameId=frame, context="repl")
        forwarder.process.send_signal(signal.SIGINT)
        assert forwarder.finish().code == 128 + signal.SIGINT

    job.wait_complete()
    assert b"The answer is 42\n" in job.log(-1)
