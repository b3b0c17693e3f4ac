"""The examples of several groups, of restartScope Job, and of PyTorch's variables."""

from tests.e2e.coupled.rounds import evict, two_rounds
from tests.e2e.harness import Jobs, Namespace, pod_spec
from tests.e2e.test_examples import spread_over_nodes
from tests.e2e.why.asking import Asker

# Meets as PyTorch does, by the same four variables, and sums the ranks until a peer is lost.
ALL_REDUCE = """
import os, socket, time
rank, size, port = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "MASTER_PORT"))
def join():
    while True:
        try:
            return socket.create_connection((os.environ["MASTER_ADDR"], port), 2)
        except OSError:
            time.sleep(0.2)
server = None if rank else socket.create_server(("", port))
peers = [join()] if rank else [server.accept()[0] for _ in range(size - 1)]
peers[0].settimeout(None)
def all_reduce():
    if rank:
        peers[0].send(bytes([rank]))
        return peers[0].recv(1)[0]
    total = sum(peer.recv(1)[0] for peer in peers)
    for peer in peers:
        peer.send(bytes([total]))
    return total
attempt = os.environ["JOBSCRIBE_ATTEMPT"]
print("attempt", attempt, "rank", rank, "sum", all_reduce())
while attempt == "0":
    time.sleep(0.05)
    all_reduce()
"""


def test_each_worker_of_each_group_has_its_own_id_file_and_attempts(namespace: Namespace, jobs: Jobs) -> None:
    job = namespace.submit(jobs.example("worker-groups"))
    job.wait_complete()

    solver = "Solver: worker {}, place {}, attempt {}\n".format
    assert {name: data.decode() for name, data in job.volume.files("worker-groups/logs").items()} == {
        "worker-0.log.0": "Reader: worker 0 of 5\n",
        "worker-1.log.0": solver(1, 0, 0),
        "worker-2.log.0": solver(2, 1, 0),
        "worker-3.log.0": solver(3, 0, 0) + solver(3, 0, 1),
        "worker-4.log.0": solver(4, 1, 0),
    }
    assert [(each["worker"], each["pod"][-3:], each["exit_code"]) for each in job.attempts()] == [
        (0, "0-0", 0),
        (1, "1-0", 0),
        (2, "1-0", 0),
        (3, "1-1", 5),
        (3, "1-1", 0),
        (4, "1-1", 0),
    ]


def test_one_failure_restarts_everyone_together(namespace: Namespace, jobs: Jobs) -> None:
    job = namespace.submit(jobs.example("restart-together"))
    job.wait_complete()

    first, second = two_rounds(job)
    assert [each["outcome"] for each in first.values()] == ["Interrupted", "Interrupted", "Failed"]
    assert [each["outcome"] for each in second.values()] == ["Succeeded"] * 3
    assert job.status()["failures"] == 1
    assert job.log(2) == b"Round 0\nEveryone is here\nOut of luck\nRound 1\nEveryone is here\n"


def test_evicting_a_rank_crashes_its_peers_and_costs_nothing(
    namespace: Namespace, jobs: Jobs, ask: Asker
) -> None:
    manifest = jobs.example("pytorch-ddp")
    manifest["spec"]["backoffLimit"] = 0
    pod_spec(manifest)["containers"][0]["command"] = ["python3", "-c", ALL_REDUCE]
    spread_over_nodes(manifest)
    job = namespace.submit(manifest)
    for rank in range(4):
        job.wait_log(rank, f"attempt 0 rank {rank} sum 6\n".encode())

    evict(job, "pytorch-ddp-0-1")

    job.wait_complete()
    assert job.status()["failures"] == 0
    first, _ = two_rounds(job)
    assert [first[rank]["reason"] for rank in (2, 3)] == ["EvictionByEvictionAPI"] * 2
    assert [first[rank]["exit_code"] for rank in (0, 1)] == [1, 1]
    assert all(job.log(rank).endswith(f"attempt 1 rank {rank} sum 6\n".encode()) for rank in range(4))
    [remark] = ask.why(job)["also"]
    assert remark["cause"] == "Evicted"
    assert remark["message"].startswith(("Worker 2 was evicted", "Worker 3 was evicted"))
