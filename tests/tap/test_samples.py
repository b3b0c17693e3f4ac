import pytest

from tests.stack import PATIENCE
from tests.tap.tapped import sh
from tests.waiting import wait_for


@pytest.mark.parametrize("pid_1", [False, True])
def test_samples_are_taken_while_processes_come_and_go(taps, pid_1):
    script = "while [ ! -e stop ]; do echo x | cat; done"
    tapped = taps.run(sh(script), config={"sample_seconds": 0.001}, pid_1=pid_1)
    ring, taken = tapped.start.samples(after_ns=0), []

    def enough():
        taken.extend(ring.take())
        return sum(memory > 0 and printed > 0 for _, _, memory, printed in taken) > 50

    wait_for(enough, "samples", timeout=PATIENCE)
    (taps.folder / "stop").touch()
    ending = tapped.ending()
    assert ring.take()[-1][2:] == (0, ending.stdout)
