"""A bundle loaded on a back end: pictures -> features -> captions."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from hashlib import blake2b

import numpy as np

from restht_deploy.bundles.behaviour import MAX_BEAMS, Selection
from restht_deploy.bundles.bundle import (
    CAPTION_GRAPHS,
    DECODER,
    FRAME_ENCODER,
    LOCAL_ENCODER,
    Bundle,
)
from restht_deploy.engines.base import MAX_BATCH
from restht_deploy.engines.selection import BackendOptions, load_verified
from restht_deploy.errors import ModelError
from restht_deploy.inference.check import disagreements
from restht_deploy.inference.endings import Endings
from restht_deploy.inference.features import Features, distinct_keyframes, filled_window, joined
from restht_deploy.inference.search import Rules, search
from restht_deploy.inference.vocabulary import Vocabulary
from restht_deploy.results import Caption
from restht_deploy.support.gathering import Gathering
from restht_deploy.video.pictures import Picture

_SHORTER_BEAMS = 6  # at least; a wider search offers more lengths to choose from

_REMEMBERED_SEARCHES = 16 * MAX_BATCH
_PERHAPS_PEOPLED = 0.3  # the probability above which a picture is not called empty

Scored = tuple[float, Caption]
Labels = dict[str, dict[str, float]]  # each label's classes, with their probabilities


class Runtime:
    def __init__(
        self,
        bundle: Bundle,
        options: BackendOptions,
        style: str | None = None,
        beams: int | None = None,
    ) -> None:
        self.bundle, self.behaviour = bundle, bundle.manifest.behaviour
        styles, tokenizer_file = self.behaviour.styles, bundle.tokenizer_file()
        self.vocabulary = Vocabulary.read(tokenizer_file.read_text("utf-8"), tokenizer_file)
        self.vocabulary.check_styles(styles, bundle.folder)
        self.style = style or next(iter(styles))
        if self.style not in styles:
            raise ModelError(f"this model has no style {style!r}; it has {', '.join(styles)}")
        self.beams = styles[self.style].beams if beams is None else beams
        if not 1 <= self.beams <= MAX_BEAMS:
            raise ModelError(f"beams must be from 1 to {MAX_BEAMS}, not {beams}")
        # Making a style's rules reads the whole vocabulary, and most runs use only one style.
        self._rules = cache(partial(Rules, self.behaviour, vocabulary=self.vocabulary))
        inputs = bundle.manifest.graphs[LOCAL_ENCODER].inputs
        self.window = {name: port.shape for name, port in inputs.items()}
        self.keyframes = max(shape[0] for shape in self.window.values())
        self.backend, self.engines = load_verified(bundle, options)
        self._endings = Endings(bundle.folder, bundle.manifest.max_tokens)
        self.on_gpu = not self.backend.name.startswith("cpu")
        # How many keyframes are worth gathering before they are encoded.
        self.batch = MAX_BATCH if self.on_gpu else 1
        # A GPU engine's buffers serve one caller at a time.
        self._lock = threading.Lock() if self.on_gpu else nullcontext()
        self._searched: dict[tuple[bytes, str, int], list[Scored]] = {}
        self._gathering = Gathering[Picture, Features]()

    @property
    def picture_shape(self) -> tuple[int, ...]:
        if FRAME_ENCODER not in self.engines:
            raise ModelError(
                f"{self.bundle.folder} has no frame encoder: it was trained on precomputed "
                "features, so it takes a .npz file and no video"
            )
        return self.bundle.manifest.graphs[FRAME_ENCODER].inputs["pixels"].shape

    def warm_up(self) -> None:
        """Load the graphs now, which would otherwise delay the first caption."""
        for graph in CAPTION_GRAPHS:
            self.engines.get(graph)

    def encode(self, pictures: Sequence[Picture]) -> list[Features]:
        """The features of each picture, as one keyframe."""
        outputs = self.bundle.manifest.graphs[FRAME_ENCODER].outputs
        keyframes = []
        for batch in self._batches(len(pictures), 1):
            with self._lock:
                found = self.engines[FRAME_ENCODER].run(
                    {"pixels": np.stack(pictures[batch])}, outputs
                )
            rows = range(len(pictures[batch]))
            keyframes += [{name: found[name][row, None] for name in outputs} for row in rows]
        return keyframes

    def encode_and_search(self, pictures: Sequence[Picture]) -> list[Features]:
        """`encode` for a GPU. It also searches all of them at once, for `captions` to recall.

        The keyframes of videos in several threads share its batches.
        """
        return self._gathering.run(self._encode_and_search, pictures)

    def _encode_and_search(self, pictures: Sequence[Picture]) -> list[Features]:
        keyframes = self.encode(pictures)
        if not self.blends_keyframes:
            self.search_ahead(keyframes)
        return keyframes

    @property
    def blends_keyframes(self) -> bool:
        return self.behaviour.styles[self.style].blend_keyframes

    def search_ahead(self, clips: Sequence[Features]) -> None:
        """Search these in batches now, for `captions` to recall one at a time."""
        self._search_once(clips, self.style, self.beams)

    def labels(self, features: Features) -> Labels:
        """What the model makes of a clip without the cost of a search."""
        classes = self.bundle.manifest.labels
        if not classes:
            return {}
        with self._lock:
            found = self.engines[LOCAL_ENCODER].run(self.window_of(features), classes)
        return {k: dict(zip(v, found[k][0].tolist(), strict=True)) for k, v in classes.items()}

    def window_of(self, features: Features) -> Features:
        return filled_window(features, self.window)

    def search(self, clips: Sequence[Features], style: str, beams: int) -> list[list[Scored]]:
        """Each clip's captions with their scores, best first."""
        manifest, results = self.bundle.manifest, []
        for batch in self._batches(len(clips), beams):
            windows = [self.window_of(features) for features in clips[batch]]
            with self._lock:
                outputs = self.engines[LOCAL_ENCODER].run(joined(windows), manifest.labels)
                state = {name: outputs[name] for name in manifest.state_names}
                rules = self._rules(style)
                found = search(
                    self.engines[DECODER],
                    state,
                    len(windows),
                    rules,
                    beams,
                    manifest.max_tokens,
                    manifest.has_check,
                )
            for row, sentences in enumerate(found):
                labels = {k: v[outputs[k][row].argmax()] for k, v in manifest.labels.items()}
                about = labels.get("medium"), labels.get("people")
                results.append(
                    [
                        (s.score, Caption(self.vocabulary.sentence(s.tokens), s.confidence, *about))
                        for s in sentences
                    ]
                )
        return results

    def captions(self, features: Features) -> Iterator[Caption]:
        """The best caption, then others for a caller that needs a shorter one. Lazy."""
        found = self._captions(features)
        is_selective = self.behaviour.styles[self.style].selection is not None
        return found if is_selective else self._endings.required(found)

    def _captions(self, features: Features) -> Iterator[Caption]:
        own = self._without_empty(self._ranked(features, self.style, self.beams), features)
        style = self.behaviour.styles[self.style]
        if style.selection:  # it has weighed sentences of every length already
            yield from own
            return
        yield from own[:1]
        shorter = style.shorter or self.style
        beams = max(_SHORTER_BEAMS, self.behaviour.styles[shorter].beams)
        yield from self._ranked(features, shorter, beams)
        yield from own[1:]

    def _ranked(self, features: Features, style: str, beams: int) -> list[Caption]:
        if self.behaviour.styles[style].blend_keyframes:
            return [caption for _, caption in self._search_once([features], style, beams)[0]]
        selection = self.behaviour.styles[style].selection or Selection()
        keyframes, cosines = zip(*distinct_keyframes(features, self.keyframes), strict=True)
        searches = self._search_once(keyframes, style, beams)
        texts = [[caption.text for _, caption in found] for found in searches]
        lone_words = disagreements(texts, self.behaviour.small_words)
        typicality, disagreement = selection.typicality_weight, selection.disagreement_weight
        scored = [
            (score + typicality * cosine - disagreement * count, caption)
            for found, cosine, counts in zip(searches, cosines, lone_words, strict=True)
            for (score, caption), count in zip(found, counts, strict=True)
        ]
        return [caption for _, caption in sorted(scored, key=lambda pair: -pair[0])]

    def _search_once(
        self, keyframes: Sequence[Features], style: str, beams: int
    ) -> list[list[Scored]]:
        """A keyframe stays in the window of several scenes, or of many live updates."""
        keys = [
            (blake2b(b"".join(one[name].tobytes() for name in self.window)).digest(), style, beams)
            for one in keyframes
        ]
        known = self._searched  # it is replaced and never changed, so threads need no lock
        new = {key: one for key, one in zip(keys, keyframes, strict=True) if key not in known}
        known = known | dict(zip(new, self.search(list(new.values()), style, beams), strict=True))
        self._searched = dict(list(known.items())[-_REMEMBERED_SEARCHES:])
        return [known[key] for key in keys]

    def _without_empty(self, captions: list[Caption], features: Features) -> list[Caption]:
        """If someone is seen in any keyframe of a clip, no sentence calls it empty."""
        others = [c for c in captions if not self.behaviour.calls_empty(c.text)]
        if len(others) == len(captions):
            return captions
        keyframes = (one for one, _ in distinct_keyframes(features, self.keyframes))
        nobody = min(self.labels(one)["people"].get("none", 0.0) for one in keyframes)
        return others if 1 - nobody > _PERHAPS_PEOPLED else captions

    def _batches(self, count: int, rows_each: int) -> Iterator[slice]:
        # int8 takes one scale from a whole batch, so a result would depend on the others in it.
        size = 1 if self.backend.precision == "int8" else MAX_BATCH // rows_each
        return (slice(first, first + size) for first in range(0, count, size))
