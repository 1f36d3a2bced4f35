"""Videos for the benchmarks, made with ffmpeg from the clips of a dataset."""

import subprocess
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import av

RATE = 30


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)


def join(clips: Sequence[Path], destination: Path, size: str = "640:360") -> list[float]:
    """Play `clips` one after another as H.264. Returns the times of the joins."""
    parts = destination.with_suffix(".parts")
    parts.mkdir(parents=True, exist_ok=True)
    files = [parts / f"{index}.mp4" for index in range(len(clips))]
    lengths = []
    for clip, file in zip(clips, files, strict=True):
        if not file.exists():
            scale = f"fps={RATE},scale={size},setsar=1,format=yuv420p"
            ffmpeg("-i", clip, "-an", "-vf", scale, "-preset", "veryfast", file)
        with av.open(file) as container:
            lengths.append(container.streams.video[0].frames / RATE)
    (parts / "list.txt").write_text("".join(f"file '{file.name}'\n" for file in files))
    ffmpeg("-f", "concat", "-i", parts / "list.txt", "-c", "copy", destination)
    return list(accumulate(lengths[:-1]))


def looped(video: Path, seconds: float, destination: Path) -> Path:
    with av.open(video) as container:  # an endless loop never reaches -t if packets have no times
        repeats = int(seconds * av.time_base / container.duration)
    ffmpeg("-stream_loop", repeats, "-i", video, "-t", seconds, "-an", "-c", "copy", destination)
    return destination
