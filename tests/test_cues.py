"""The subtitle conventions, and cues that follow the video."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import WORDS, photo, write_video

from restht_deploy.results import Caption, Cue
from restht_deploy.scenes.splitting import Scene
from restht_deploy.subtitles.lines import wrap
from restht_deploy.subtitles.timing import in_two_lines, time_cues

SENTENCES = st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=30).map(" ".join)
SHOTS = st.tuples(
    st.integers(1, 12) | st.integers(1, 400),  # frames
    st.sampled_from([0, 0, 0, 1, 5, 60]),  # blank frames before it
    st.booleans(),  # a cut, or new content within a shot
    st.floats(0, 1),
    st.lists(SENTENCES, max_size=3),
)


@settings(max_examples=400)
@given(st.lists(SHOTS, min_size=1, max_size=12), st.sampled_from([3, 12.5, 24000 / 1001, 30, 60]))
def test_every_convention_holds(shots, rate):
    scenes, offered, frame = [], {}, 0
    for length, blank, cut, contrast, sentences in shots:
        frame += blank
        scenes.append(Scene(frame / rate, (frame + length) / rate, cut or blank > 0, contrast))
        offered[frame / rate] = [Caption(text, 0.5) for text in sentences]
        frame += length
    timed = list(time_cues(scenes, lambda scene: offered[scene.start], 1 / rate))

    # A shot that has time for any sentence that can be set in two lines is never lost.
    if all(any(wrap(caption.text) for caption in offer) for offer in offered.values()):
        for shot in (shot for shot in scenes if shot.end - shot.start > 5.3):
            assert any(scene.start <= shot.start < scene.end for _, scene in timed)
    for cue, scene in timed:
        assert cue.scene_end == pytest.approx(scene.end, abs=2e-3)
        shown, length = in_two_lines(cue), cue.end - cue.start
        assert cue.text in [caption.text for caption in offered[scene.start]]  # never cut off
        lines = [line for part in shown for line in wrap(part.text)]
        assert max(map(len, lines)) <= 42 and " ".join(lines) == cue.text
        assert [cue.start, *(p.end for p in shown)] == [*(p.start for p in shown), cue.end]
        assert cue.start in [round(s.start, 3) for s in scenes]  # on the cut
        assert cue.end == round(cue.end, 3) and cue.end <= scene.end + 5e-4
        assert length <= 7 * len(shown) + 1e-9
        assert length >= min(7, scene.end - scene.start - max(2 / rate, 2 / 24)) - 3e-3
        if len(timed) > 1:  # a video too short for any sentence still gets one cue
            assert length >= 5 / 6 and len(cue.text) <= 20 * length + 1e-6
        inside = [s for s in scenes if scene.start <= s.start < scene.end]
        assert all(b.start - a.end <= 0.5 for a, b in pairwise(inside))  # not over a blank
    for (first, _), (second, scene) in pairwise(timed):
        assert second.start - first.end >= 2 / rate - 1e-9
        assert scene.on_cut or first.text != second.text or first.scene_end < second.start


@given(st.lists(st.floats(2.2, 30), min_size=1, max_size=8))
def test_shots_long_enough_to_read_each_get_their_own_cue(lengths):
    edges = np.cumsum([0, *lengths]).tolist()
    scenes = [Scene(start, end, True, 0.3) for start, end in pairwise(edges)]
    timed = time_cues(scenes, lambda _: [Caption("A cat sits on the big red sofa", 1)], 1 / 25)
    assert [scene for _, scene in timed] == scenes


def test_a_short_shot_gets_a_shorter_sentence_or_joins_its_likelier_neighbour():
    def cues(middle, contrast):
        edges = [0, 5, 5 + middle, 10 + middle]
        scenes = [
            Scene(a, b, True, c)
            for (a, b), c in zip(pairwise(edges), (1, 0.3, contrast), strict=True)
        ]
        offered = [
            Caption("A big dog runs on the grass with a man", 1),
            Caption("A dog runs on grass", 1),
        ]
        return [
            (cue.start, len(cue.text)) for cue, _ in time_cues(scenes, lambda _: offered, 1 / 25)
        ]

    assert cues(1.25, 0.5) == [(0, 38), (5, 19), (6.25, 38)]
    assert cues(0.5, 0.5) == [(0, 38), (5.5, 38)]
    assert cues(0.5, 0.1) == [(0, 38), (5, 38)]


def test_a_shot_of_which_nothing_is_said_takes_no_neighbours_sentence():
    scenes = [Scene(0, 3, True, 1), Scene(3, 6, True, 0.2), Scene(6, 32, True, 0.3)]
    offered = {
        0: [Caption("A cat sits", 0.9, "filmed", "none")],
        3: [],
        6: [Caption("A fire", 0.8)],
    }
    assert [cue for cue, _ in time_cues(scenes, lambda scene: offered[scene.start], 1 / 25)] == [
        Cue(0, 3, "A cat sits", 0.9, 3, "filmed", "none"),
        Cue(6, 13, "A fire", 0.8, 32),
    ]


@given(SENTENCES)
def test_no_line_ends_with_an_article(text):
    lines = wrap(text) or [""]
    assert len(lines) == 1 or lines[0].split()[-1] not in ("a", "the")


def test_lines_break_before_a_preposition():
    assert wrap("A woman is slicing the red onions in a small kitchen") == [
        "A woman is slicing the red onions",
        "in a small kitchen",
    ]


def test_cues_start_on_cuts_and_leave_blanks_and_unchanged_scenes_alone(captioner, tmp_path):
    cat = photo("chelsea")
    flash = np.minimum(cat * 1.4, 255).astype(np.uint8)
    shots = [(cat, 9), (flash, 0), (cat, 10.933), (photo("black"), 2), (photo("rocket"), 4)]
    video = write_video(tmp_path / "a.mp4", [*shots, (photo("coffee"), 4)])
    cues = list(captioner.cues(video))
    assert [(cue.start, cue.end) for cue in cues] == [(0, 7), (22, 25.866), (26, 30)]
    threshold = sorted(cue.confidence for cue in cues)[1]
    assert len(list(captioner.cues(video, min_confidence=threshold))) == 2
    assert [(cue.start, cue.end) for cue in captioner.cues(video, 26.5, 29.5)] == [(26.5, 29.5)]


def test_new_content_without_a_cut_starts_a_cue(captioner, tmp_path):
    cat, coffee = photo("chelsea"), photo("coffee")
    wipe = [(np.hstack([coffee[:, :x], cat[:, x:]]), 0) for x in range(0, 320, 16)]
    video = write_video(tmp_path / "a.mp4", [(cat, 10), *wipe, (coffee, 6)])
    first, *_, last = captioner.cues(video)
    assert "cat" in first.text and "cat" not in last.text and 10 < last.start < 15


def test_a_still_scene_is_encoded_once(captioner, film, monkeypatch):
    encoded, encode = [], captioner.runtime.encode
    monkeypatch.setattr(captioner.runtime, "encode", lambda p: encoded.extend(p) or encode(p))
    cues = captioner.cues(film)
    assert not encoded  # lazy
    assert len(list(cues)) == len(encoded) == 2
    assert captioner.describe(film) and len(encoded) == 3  # it is sure at the first try
