"""Asks the installed command for JSON, as a user who holds only the edit role."""

import json
from pathlib import Path

from tests.cli.command import Cli
from tests.e2e.harness import Job, Manifest, Namespace
from tests.e2e.harness.kubectl import condition, eventually
from tests.e2e.test_cli import kubeconfig_for


class Asker(Cli):
    def __init__(self, namespace: Namespace, folder: Path) -> None:
        super().__init__(folder / "home")
        self.env["KUBECONFIG"] = kubeconfig_for(namespace, "edit", folder / "kubeconfig")

    def json(self, *words: object) -> Manifest:
        answer: Manifest = json.loads(self(*words, "-o", "json").out)
        return answer

    def why(self, job: Job, *flags: str) -> Manifest:
        return self.json("why", job.name, *flags)

    def wait_why(self, job: Job, cause: str, *flags: str) -> Manifest:
        def fits() -> Manifest | None:
            answer = self.why(job, *flags)
            return answer if answer["cause"] == cause else None

        return eventually(fits, f"`why {job.name}` to say {cause}")

    def why_held(self, job: Job, cause: str) -> Manifest:
        """Waits for the cause, and for the Held condition to say the same as `why`."""
        eventually(lambda: job.status().get("hold", {}).get("cause") == cause, f"{job.name} to be {cause}")

        def agreed() -> Manifest | None:
            # The hold may be reworded between the two readings.
            answer = self.why(job)
            held = condition(job.get(), "Held") or {}
            same = (held.get("reason"), held.get("message")) == (answer["reason"], said(answer))
            return answer if same and (answer["state"], answer["cause"]) == ("Held", cause) else None

        return eventually(agreed, f"`why {job.name}` and the Held condition to agree on {cause}")

    def doctor(self, *flags: str) -> tuple[int, dict[str, list[Manifest]]]:
        """The exit code, and the results by check."""
        outcome = self.start("doctor", "-o", "json", *flags).finish()
        assert outcome.out, outcome.err
        results: dict[str, list[Manifest]] = {}
        for check in json.loads(outcome.out)["checks"]:
            results.setdefault(check["check"], []).append(check)
        return outcome.code, results


def said(answer: Manifest) -> str:
    return f"{answer['verdict']} {answer['next']}".strip()


def journal(job: Job) -> list[Manifest]:
    """Its whole lines: the archive may be writing the next."""
    return [json.loads(line) for line in job.record("journal.jsonl").split(b"\n")[:-1]]
