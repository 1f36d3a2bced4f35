"""One sentence for a whole clip."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from restht_deploy.inference.features import (
    Features,
    checked,
    is_feature_file,
    joined,
    read_features,
)
from restht_deploy.inference.runtime import Runtime
from restht_deploy.reading.reader import ScreenReader
from restht_deploy.results import Caption
from restht_deploy.scenes.shots import has_moved
from restht_deploy.support.files import StrPath
from restht_deploy.video.frames import Frame, from_arrays
from restht_deploy.video.pictures import Picture
from restht_deploy.video.reader import Video
from restht_deploy.video.sampling import array_pictures, clip_pictures

Clip = StrPath | Iterable[Picture] | Features

_MOST_TRIES = 2  # keyframes that are encoded in search of a sentence that is not weak


def describe_clip(
    runtime: Runtime, reader: ScreenReader, clip: Clip, threads: int
) -> Caption | None:
    if isinstance(clip, Mapping):
        return _best(runtime, checked(clip, runtime.window, "features"))
    if isinstance(clip, str | os.PathLike) and is_feature_file(Path(clip)):
        return _best(runtime, checked(read_features(Path(clip)), runtime.window, clip))
    count, shape = runtime.keyframes, runtime.picture_shape
    keep_blank = runtime.behaviour.describes_blank_frames
    if isinstance(clip, str | os.PathLike):
        pictures = clip_pictures(clip, count, shape, threads, keep_blank)
    else:
        pictures = array_pictures(clip, count, shape, keep_blank)
    if not pictures:
        return None
    features = _encode_enough(runtime, pictures)
    caption = _best(runtime, features)
    ground = reader.ground_of(features)
    if ground and (frame := _middle_frame(clip, threads)):
        return next(iter(reader.captions(frame, caption, ground)), None)
    return caption


def _best(runtime: Runtime, features: Features) -> Caption | None:
    return next(runtime.captions(features), None)


def _encode_enough(runtime: Runtime, pictures: Sequence[Picture]) -> Features:
    """A model that checks its sentences sees the most typical picture, and more only if unsure."""
    frames = list(from_arrays((0, p.reshape(-1, *p.shape[-3:])[-1]) for p in pictures))
    stand_ins = _stand_ins(frames)
    behaviour, distinct = runtime.behaviour, sorted(set(stand_ins))
    style = behaviour.styles[runtime.style]
    if style.blend_keyframes or not style.selection:
        encoded = dict(zip(distinct, runtime.encode([pictures[i] for i in distinct]), strict=True))
        return joined([encoded[place] for place in stand_ins])

    def strangeness(place: int) -> float:
        own = frames[place]
        difference = sum(np.abs(own.thumbnail - other.thumbnail).mean() for other in frames)
        return float(difference / np.sqrt(1 + own.sharpness))

    ordered = [pictures[place] for place in sorted(distinct, key=strangeness)]
    # On a GPU, the likely tries cost about as much together as one does alone.
    ahead = runtime.encode_and_search(ordered[:_MOST_TRIES]) if runtime.batch > 1 else []
    seen: list[Features] = []
    for number, picture in enumerate(ordered):
        seen += ahead[number : number + 1] or runtime.encode([picture])
        caption = _best(runtime, joined(seen))
        # Only all of the pictures can show that nobody is there.
        if caption is None or behaviour.calls_empty(caption.text):
            continue
        if caption.confidence >= behaviour.weak_confidence or len(seen) >= _MOST_TRIES:
            break
    return joined(seen)


def _stand_ins(frames: Sequence[Frame]) -> list[int]:
    """For each frame, the place of the first one since which nothing has moved."""
    places: list[int] = []
    for place, frame in enumerate(frames):
        alike = (i for i in places if not has_moved(frame.thumbnail, frames[i].thumbnail))
        places.append(next(alike, place))
    return places


def _middle_frame(clip: StrPath | Iterable[Picture], threads: int) -> Frame | None:
    """At its own size. None for what can be read only once."""
    if isinstance(clip, str | os.PathLike):
        if not Path(clip).is_file():
            return None
        with Video.open(clip, threads) as video:
            middle = (video.claimed_duration or 0) / 2 if video.can_seek else 0
            return next(video.frames(middle), None)
    if not isinstance(clip, np.ndarray | Sequence):
        return None
    pictures = [clip] if isinstance(clip, np.ndarray) and clip.ndim == 3 else clip
    return next(from_arrays([(0, np.asarray(pictures[len(pictures) // 2]))]))
