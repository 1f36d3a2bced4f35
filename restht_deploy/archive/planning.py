"""Which videos there are, and where each one's subtitles go."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".3gp"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".vob", ".mxf", ".dv", ".h264", ".h265", ".hevc"}
)


class Job(NamedTuple):
    video: Path
    destination: Path


def _videos(path: Path, unreadable: list[OSError]) -> Iterator[Path]:
    """A file named outright is taken whatever its suffix. In folders, hidden things are not."""
    if not path.is_dir():
        yield path
        return
    for folder, subfolders, files in os.walk(path, onerror=unreadable.append):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        visible = (Path(folder, name) for name in sorted(files) if not name.startswith("."))
        yield from (file for file in visible if file.suffix.lower() in VIDEO_SUFFIXES)


def plan(
    inputs: Sequence[Path], output: Path | None, ending: str
) -> tuple[list[Job], list[OSError]]:
    """The jobs, and the folders that could not be listed. `ending` is like ".described.srt"."""
    unreadable: list[OSError] = []
    found = (video for path in inputs for video in _videos(path, unreadable))
    videos = {Path(os.path.abspath(video)): video for video in found}
    bases = list(videos.values())
    if output is not None:
        roots = [os.path.abspath(path if path.is_dir() else path.parent) for path in inputs]
        root = os.path.commonpath(roots)
        bases = [output / absolute.relative_to(root) for absolute in videos]

    # a.mp4 and a.mkv cannot both have a.srt, so each keeps its own suffix. Many disks ignore case.
    stems = [base.with_suffix("") for base in bases]
    while True:
        keys = [os.path.abspath(stem).casefold() for stem in stems]
        uses = Counter(keys)
        widened = [b if uses[key] > 1 else s for b, s, key in zip(bases, stems, keys, strict=True)]
        if widened == stems:
            break
        stems = widened
    pairs = zip(videos.values(), stems, strict=True)
    return [Job(video, stem.with_name(stem.name + ending)) for video, stem in pairs], unreadable
