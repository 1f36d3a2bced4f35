"""Timing that treats every contender alike."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

COMMAND = [sys.executable, "-m", "restht_deploy"]
_PAUSE = 0.25  # seconds, for the last contender's threads to stop spinning


def in_turns(
    contenders: Mapping[str, Callable[[Any], object]], inputs: Sequence[Any], warm_up: Any = None
) -> dict[str, float]:
    """Print and return each one's median seconds. The first is the one that ratios refer to."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for work in contenders.values() if warm_up else ():
        work(warm_up)
    for item in inputs:
        for name, work in contenders.items():
            time.sleep(_PAUSE)
            started = time.perf_counter()
            work(item)
            samples[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    first = next(iter(medians.values()))
    for name, median in medians.items():
        print(f"  {name}: {median:.3f} s, {median / first:.2f}x (n={len(inputs)})", flush=True)
    return medians


def peak_megabytes(*command: object) -> float:
    """Run a command to its end. Unix only. The peak is at least that of this process."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def processes(commands: Mapping[str, Sequence[object]], runs: int) -> None:
    """Whole commands, in turns, with their peak memory."""
    peaks = {}

    def runner(name: str) -> Callable[[Any], None]:
        return lambda _: peaks.update({name: peak_megabytes(*commands[name])})

    in_turns({name: runner(name) for name in commands}, range(runs), warm_up=runs > 1)
    print("  peak MB:", ", ".join(f"{name} {peak:.0f}" for name, peak in peaks.items()), flush=True)
