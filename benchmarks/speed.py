"""Us and the peers, in turns, on the CPU. docs/speed.md explains each part.

python benchmarks/speed.py PART SCRATCH_FOLDER INPUT...
"""

import shutil
import sys
import time
from pathlib import Path

import material
import peers
from measure import COMMAND, in_turns, processes

from restht_deploy import Captioner
from restht_deploy.dataset import read_dataset

SMOLVLM_CLIPS, PYTORCH_CLIPS, EDITED_CLIPS, FOLDER_CLIPS = 8, 16, 20, 500
RUNS = 3


def clips_of(dataset: Path, count: int) -> list[Path]:
    return [clip.path for clip in read_dataset(dataset)[:count] if clip.path]


def srt(video: Path) -> list[object]:
    return [*COMMAND, "srt", video, "-o", "-", "--backend", "cpu"]


def describe(_: Path, *datasets: Path) -> None:
    from smolvlm import SmolVlm, fastest_dtype

    ours, dtype = Captioner(backend="cpu"), fastest_dtype()
    rivals = {
        "PyTorch": (peers.in_pytorch(dtype), PYTORCH_CLIPS),
        "SmolVLM2": (SmolVlm(dtype), SMOLVLM_CLIPS),
    }
    for dataset in datasets:
        for name, (rival, count) in rivals.items():
            clips = clips_of(dataset, count)
            print(dataset, rival.describe(clips[0]), ours.describe(clips[0]), sep="\n  ")
            in_turns({"ours": ours.describe, f"{name} {dtype}": rival.describe}, clips)


def stock(scratch: Path, dataset: Path, *cameras: Path) -> None:
    clips, edited = clips_of(dataset, EDITED_CLIPS), scratch / "edited.mp4"
    material.join(clips, edited)
    ours, theirs = Captioner(backend="cpu"), peers.in_openvino(clips)
    contenders = {
        "ours": lambda video: list(ours.cues(video)),
        "OpenVINO": lambda video: peers.stock_cues(theirs, video),
    }
    in_turns({"ours": ours.describe, "OpenVINO": theirs.describe}, clips, clips[0])
    for video in (*cameras, edited):
        print(video.name)
        in_turns(contenders, [video] * RUNS)


def decoding(scratch: Path, dataset: Path) -> None:
    """`dataset` should have clips at their full frame rate."""
    for size, seconds in (("1920:1080", 600), ("3840:2160", 60)):
        edited = scratch / f"edited-{size[-4:]}.mp4"
        material.join(clips_of(dataset, max(2, seconds // 75)), edited, size)
        video = material.looped(edited, seconds, scratch / f"looped-{size[-4:]}.mp4")
        print(f"{seconds} s of {size}")
        null = ["ffmpeg", "-nostdin", "-v", "error", "-i", video, "-f", "null", "-"]
        processes({"ffmpeg": null, "ours": srt(video)}, 1)


def start_up(_: Path, clip: Path) -> None:
    imports = [sys.executable, "-c", "import typer, rich"]
    processes({"import typer, rich": imports, "--help": [*COMMAND, "--help"]}, 15)
    script = [sys.executable, Path(__file__).with_name("smolvlm.py"), clip]
    processes({"ours": srt(clip), "SmolVLM2": script}, RUNS)


def length(scratch: Path, video: Path) -> None:
    looped = {n: material.looped(video, 60 * n, scratch / f"{n}-minutes.mp4") for n in (6, 60)}
    processes({f"{minutes} minutes": srt(file) for minutes, file in looped.items()}, 1)


def folder(scratch: Path, dataset: Path) -> None:
    clips = clips_of(dataset, FOLDER_CLIPS)
    commands = {}
    for count in (FOLDER_CLIPS, FOLDER_CLIPS // 10):
        videos = scratch / f"{count}-clips"
        shutil.rmtree(videos, ignore_errors=True)
        videos.mkdir()
        for clip in clips[:count]:
            shutil.copy(clip, videos)
        commands[videos.name] = [*COMMAND, "srt", videos, "--backend", "cpu"]
    processes(commands, 1)
    captioner = Captioner(backend="cpu")
    list(captioner.cues(clips[0]))
    started = time.perf_counter()
    cues = sum(len(list(captioner.cues(clip))) for clip in clips)
    print(f"  warm, in one process: {time.perf_counter() - started:.1f} s, {cues} cues")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (describe, stock, decoding, start_up, length, folder)}
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    parts[sys.argv[1]](*map(Path, sys.argv[2:]))
