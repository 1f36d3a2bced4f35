"""Events before a fixed camera. A drawn world tests the logic, and photographs the real model."""

import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import HEIGHT, WIDTH, photo, write_video

from restht_deploy.bundles.behaviour import Behaviour
from restht_deploy.bundles.bundle import THING_KINDS, THINGS
from restht_deploy.inference.grammar import says_the_same
from restht_deploy.results import Caption
from restht_deploy.scenes import live
from restht_deploy.scenes.describing import describe
from restht_deploy.scenes.splitting import FILE_INTERVALS, split_scenes
from restht_deploy.scenes.subjects import subjects_in
from restht_deploy.scenes.tracks import Track, Tracker
from restht_deploy.scenes.watching import moments_of
from restht_deploy.subtitles.timing import time_cues
from restht_deploy.video.frames import from_arrays
from restht_deploy.video.zoom import Box, zoom_on, zoomed_picture

RATE = 10
RED, BLUE = (255, 0, 0), (0, 0, 255)
TOPICS = {"person": "man", "down": "lies", "vehicle": "car", "animal": "dog"}
NO_READER = SimpleNamespace(is_on=False)
YARD = np.kron(np.random.default_rng(0).integers(90, 160, (12, 16, 1)), np.ones((20, 20, 3)))


class Painter:
    """A model for a world where people are red and cars blue. Like ours, it misses small things."""

    picture_shape, keyframes, batch = (96, 96, 3), 4, 1

    def __init__(self, says_lies=True):
        topics = {
            topic: {"words": [word], "seen": f"Seen: {topic}", "gone": f"Gone: {topic}"}
            for topic, word in TOPICS.items()
        }
        self.behaviour = Behaviour(styles={"plain": {}}, events={"topics": topics})
        self.passes, self.says_lies = 0, says_lies

    def encode(self, pictures):
        self.passes += len(pictures)
        return [{"appearance": np.ones((1, 2)), THINGS: self._things(p)} for p in pictures]

    def _things(self, picture):
        things = np.zeros((1, 2, 8))
        for kind, colour in enumerate((RED, BLUE)):
            rows, columns = np.nonzero(np.abs(picture - np.array(colour)).max(-1) < 60)
            if len(rows) > 100:
                corners = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                things[0, kind, :4], things[0, kind, 4 + kind] = np.array(corners) / 96, 0.9
        return things

    def labels(self, features):
        left, top, right, bottom, person = features[THINGS][-1, 0, :5]
        is_down = float(right - left > bottom - top)
        return {"people": {"none": 1 - bool(person)}, "posture": {"down": is_down}}

    def captions(self, features):
        labels = self.labels(features)
        if labels["posture"]["down"] and self.says_lies:
            yield Caption("A man lies in a yard", 0.9)
        elif not labels["people"]["none"]:
            yield Caption("A man in a yard", 0.9)
        else:
            yield Caption("A car" if features[THINGS][-1, 1].any() else "An empty yard", 0.9)


def frames(draw, seconds, ground=YARD):
    for number in range(round(seconds * RATE)):
        picture = ground.astype(np.uint8)
        draw(picture, number / RATE)
        yield number / RATE, picture


def block(picture, left, bottom, width, height, colour=RED):
    picture[bottom - height : bottom, max(round(left), 0) : max(round(left + width), 0)] = colour


def told_in_a_file(model, timed):
    moments = moments_of(from_arrays(timed), model, NO_READER, FILE_INTERVALS)
    cues = time_cues(
        split_scenes(moments, 0.88),
        lambda scene: describe(model, scene.window(4), scene.event),
        1 / RATE,
    )
    return [(cue.start, cue.text) for cue, _ in cues]


def told_live(model, timed):
    updates = live.updates(model, NO_READER, from_arrays(timed))
    return [(u.caption.start, u.caption.text) for u in updates if u.caption]


both_ways = pytest.mark.parametrize("told", [told_in_a_file, told_live])


def assert_told(found, expected):
    assert [text for _, text in found] == [text for _, text in expected]
    assert all(0 <= f[0] - e[0] <= 2 for f, e in zip(found, expected, strict=True)), found


def visitor(picture, time):
    """A tenth of the frame high: comes at 3 s, falls at 8, rises at 13, and is gone by 20."""
    left = np.interp(time, [3, 7, 16, 20], [-10, 100, 100, -10])
    block(picture, left, 150, *((24, 10) if 8 <= time < 13 else (10, 24)))


@both_ways
def test_a_small_person_comes_falls_rises_and_goes(told):
    man, yard = "A man in a yard", "An empty yard"
    expected = [(0, yard), (3, man), (8, "A man lies in a yard"), (13, man), (19.7, yard)]
    assert_told(told(Painter(), frames(visitor, 24)), expected)


@both_ways
def test_a_fall_is_told_even_at_the_end_and_by_a_model_with_no_sentence_for_it(told):
    assert told(Painter(says_lies=False), frames(visitor, 9))[-1][1] == "Seen: down"


@both_ways
def test_a_car_that_leaves_a_bare_road_is_told(told):
    def drive(picture, time):
        block(picture, (time - 2) * 100 - 90, 150, 90, 50, BLUE)

    found = told(Painter(), frames(drive, 10, np.full_like(YARD, 110)))
    assert_told(found, [(2, "A car"), (5.8, "An empty yard")])


@both_ways
def test_a_car_is_followed_through_the_change_of_exposure_that_it_causes(told):
    def drive(picture, time):
        picture[:] = np.interp(time, [3.5, 4, 5, 7], [130, 60, 60, 130])
        picture[:, 10::40] = picture[:, 11::40] = picture[:, 12::40] = 255  # lines stay white
        block(picture, (time - 2) * 100 - 90, 150, 90, 50, BLUE)

    found = told(Painter(), frames(drive, 10, np.full_like(YARD, 130)))
    assert [text for _, text in found][-2:] == ["A car", "An empty yard"]
    assert 5.5 <= found[-1][0] <= 7.8


@both_ways
def test_trees_rain_and_a_clock_are_no_events_and_cost_little(told):
    random = np.random.default_rng(1)

    def weather(picture, time):
        block(picture, 220 + 8 * math.sin(5 * time), 120, 50, 60, (20, 90, 20))
        picture[4:14, 10:34] = random.integers(0, 2, (10, 24, 1)) * 255 if time % 1 < 0.5 else 255
        picture[random.integers(0, HEIGHT, 150), random.integers(0, WIDTH, 150)] = 255

    model = Painter()
    assert told(model, frames(weather, 60)) == [(0, "An empty yard")]
    if told is told_in_a_file:
        assert model.passes <= 30  # of 600 frames


def test_someone_who_stands_still_stays_and_a_cut_to_black_is_no_departure():
    def stay(picture, time):
        visitor(picture, min(time, 7))
        picture *= time < 45

    model = Painter()
    found = told_in_a_file(model, frames(stay, 50))
    assert_told(found, [(0, "An empty yard"), (3, "A man in a yard")])
    assert model.passes <= 8


def test_a_moving_camera_is_not_searched_for_events():
    def pan(picture, time):
        picture[:] = np.roll(picture, round(time * 40), 1)

    moments = moments_of(from_arrays(frames(pan, 10)), Painter(), NO_READER, FILE_INTERVALS)
    assert {keyframe.zoom for moment in moments for keyframe in moment.encoded} == {(0, 0, 1, 1)}


@both_ways
@pytest.mark.parametrize("fall_s", [2.6, 3, 4.5])
def test_a_fall_before_a_moving_camera_is_not_told_before_it_happens(told, fall_s):
    def follow(picture, time):
        picture[:] = np.roll(picture, round(time * 40), 1)
        block(picture, 100, 200, *((120, 40) if time >= fall_s else (40, 120)))

    found = told(Painter(), frames(follow, 8))
    assert_told(found, [(0, "A man in a yard"), (fall_s, "A man lies in a yard")])


@both_ways
def test_a_fall_is_not_missed_for_the_flicker_around_it_or_for_one_jolt(told):
    def busy(picture, time):
        for left in range(10, WIDTH, 50):
            picture[4:20, left : left + 16] = 255 * (round(time * RATE) % 4 < 2)
        visitor(picture, time)
        picture[:] = np.roll(picture, 10 * (time >= 7.5), 1)

    found = told(Painter(), frames(busy, 12))
    assert_told(found[-1:], [(8, "A man lies in a yard")])


@both_ways
def test_distant_traffic_does_not_replace_someone_who_is_near(told):
    def porch(picture, time):
        block(picture, 20, 230, 90, 170)
        block(picture, 330 - 40 * max(time - 2, 0) * (time < 6), 60, 30, 16, BLUE)

    assert told(Painter(), frames(porch, 9)) == [(0, "A man in a yard")]


def test_someone_who_has_just_stopped_is_looked_at_before_those_who_walk():
    tracker, box = Tracker(), Box(0, 0, 0.5, 0.5)
    person = {"subjects": Counter(person=1), "has_settled": False}
    walker = Track(box, 0, moved_much_at=2, unseen_cells=500, **person)
    tracker.tracks = [walker, stopped := Track(box, 0, moved_much_at=1, **person)]
    assert tracker.most_due(2) is stopped


@pytest.mark.parametrize(
    ("kind", "probability", "track", "is_found"),
    [
        ("vehicle", 0.6, {}, False),  # too faint to have arrived
        ("vehicle", 0.6, {"subjects": Counter(vehicle=1)}, True),  # but not to be still there
        ("vehicle", 0.75, {}, True),
        ("person", 0.6, {}, True),
        ("person", 0.6, {"misses": 2}, False),  # a reflection, say, where nobody was found twice
        ("person", 0.9, {"misses": 2}, True),
    ],
)
def test_how_clear_a_subject_must_be(kind, probability, track, is_found):
    box = Box(0.2, 0.2, 0.6, 0.6)
    things = np.array([[[*box, *(probability * (name == kind) for name in THING_KINDS)]]])
    labels = {"people": {"none": 0.2 if kind == "person" else 1.0}}
    found = subjects_in({THINGS: things}, labels, track=Track(box, 0, **track))
    assert [subject.kind for subject in found] == [kind] * is_found


@both_ways
def test_a_vehicle_that_no_sentence_names_neither_comes_nor_goes(told):
    def drive(picture, time):
        block(picture, (time - 2) * 100 - 90, 150, 90, 50, BLUE)

    model = Painter()
    model.captions = lambda _: iter([Caption("An empty yard", 0.9)])
    assert told(model, frames(drive, 10)) == [(0, "An empty yard")]


def test_lying_is_never_the_same_as_standing():
    start = "A tall old man in a red coat is"
    assert not says_the_same(f"{start} standing on the floor", f"{start} lying on the floor")
    assert says_the_same(f"{start} lying on the floor", f"{start} lying on the kitchen floor")


SPANS = st.lists(st.floats(0, 1), min_size=2, max_size=2).map(sorted)


@given(SPANS, SPANS, st.sampled_from([9 / 16, 1, 16 / 9, 3]))
def test_a_zoom_holds_its_box_and_stays_in_the_frame(across, down, aspect):
    box = Box(across[0], down[0], across[1], down[1])
    zoom = zoom_on(box, aspect)
    assert all(
        -1e-9 <= outer <= inner + 1e-9 for outer, inner in zip(zoom[:2], box[:2], strict=True)
    )
    assert all(
        inner - 1e-9 <= outer <= 1 + 1e-9 for outer, inner in zip(zoom[2:], box[2:], strict=True)
    )
    (frame,) = from_arrays([(0, YARD.astype(np.uint8))])
    assert zoomed_picture(frame, zoom, (32, 32, 3)).shape == (32, 32, 3)


def test_the_built_in_model_tells_of_a_visitor_in_a_corner_of_the_view(captioner, tmp_path):
    shots = [(photo("rocket"), 3)]
    for step in [*range(10), *[10] * 20, *range(10, -1, -1)]:
        view, width = photo("rocket").copy(), 6 * step
        view[160:, :width] = photo("astronaut")[::3, ::3][:, 80 - width : 80]
        shots.append((view, 2 / 15))
    video = write_video(tmp_path / "visit.mp4", [*shots, (photo("rocket"), 3)])
    for captions in (list(captioner.cues(video)), list(captioner.stream(video))):
        assert [caption.people != "none" for caption in captions] == [False, True, False], captions
        assert 3 <= captions[1].start <= 5.5 and 7.5 <= captions[2].start <= 10.5
