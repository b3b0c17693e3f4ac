"""The program under every fault: numbered lines on both streams, until its gate opens or it is told to stop.

After each write has returned it notes the line's number in a mapped file, which outlives a kill.
"""

import mmap
import os
import signal
import sys
import time

attempt = os.environ["JOBSCRIBE_ATTEMPT"]
stopping = []
signal.signal(signal.SIGTERM, signal.SIG_IGN if "deaf" in sys.argv else lambda *_: stopping.append(True))
with open(f"/tmp/written-{attempt}", "wb+") as note:
    note.truncate(12)
    written = mmap.mmap(note.fileno(), 12)
count = 0
while not stopping and not os.path.exists("/tmp/gate"):
    for _ in range(20):
        os.write(1 if count % 7 else 2, f"{attempt} {count} {'x' * (count % 90)}\n".encode())
        count += 1
        written[:] = b"%012d" % count
    time.sleep(0.02)
os.write(1, f"{attempt} end {count}\n".encode())
