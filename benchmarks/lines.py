"""Realistic log lines, the same everywhere. It imports nothing of ours, so that a pod can run its source."""

import random

# One line in a thousand has it.
RARE_WORD = "timeout"
_LOGGERS = ("worker.shuffle", "worker.mapper.Task", "io.checkpoint", "net.channel.Peer", "train.loop")
_LEVELS = ("INFO", "INFO", "INFO", "INFO", "DEBUG", "DEBUG", "WARN")


def make_lines(count: int) -> list[bytes]:
    # Of its methods, only this one is promised to give the same numbers in every version of Python.
    draw = random.Random(0).random

    def below(limit: int) -> int:
        return int(draw() * limit)

    lines = []
    for number in range(count):
        clock = f"2025-03-01 12:{number // 60000 % 60:02}:{number // 1000 % 60:02}.{number % 1000:03}"
        messages = (
            f"step {number} loss={draw():.6f} lr=0.00{below(900):03} tokens/s={below(90000)} ok",
            f"fetched block {below(1 << 48):012x} from worker-{below(1000)} in {below(400)} ms",
            f"wrote {below(1 << 24)} records to /data/out/part-{below(9999):05}/chunk-{number}.parquet",
            f"partition {below(4096)} done, {below(100)}% of the stage, queue={below(64)}",
        )
        level, message = _LEVELS[below(len(_LEVELS))], messages[below(len(messages))]
        if number % 1000 == 500:
            level, message = "ERROR", f"{RARE_WORD} while {message}"
        lines.append(f"{clock} {level:5} [pool-{below(16)}] {_LOGGERS[below(5)]}: {message}\n".encode())
    return lines
