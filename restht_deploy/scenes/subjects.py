"""Who is in a keyframe, by the frame encoder's things and the model's labels."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from restht_deploy.bundles.bundle import THING_KINDS, THINGS
from restht_deploy.inference.features import Features
from restht_deploy.inference.runtime import Labels
from restht_deploy.scenes.tracks import PERSON, VEHICLE, Track
from restht_deploy.video.zoom import WHOLE, Box

_SUBJECT_KINDS = ("person", "vehicle", "animal")

# Probabilities. The detector and the `people` label each err, but seldom together.
_FAINT_THING, _CLEAR_THING = 0.15, 0.4
_NEW_THING = 0.7  # no label confirms a vehicle or an animal, so its arrival needs more
_UNMISTAKABLE_THING = 0.8
_LIKELY, _NEARLY_CERTAIN = 0.5, 0.9
_LEAST_OVERLAP = 0.25  # the share of a thing that moved, or of the movement that is the thing


class Subject(NamedTuple):
    kind: str
    box: Box  # in shares of the whole frame
    probability: float


def peopled(labels: Labels) -> float:
    """The probability that someone, or someone's hands, can be seen."""
    return 1 - labels["people"].get("none", 0.0)


def down(labels: Labels) -> float:
    """The probability that someone lies or falls."""
    return peopled(labels) * labels.get("posture", {}).get("down", 0.0)


def subjects_in(
    features: Features, labels: Labels, zoom: Box = WHOLE, track: Track | None = None
) -> list[Subject]:
    """The people, vehicles and animals in a keyframe that shows `zoom`.

    With a `track`, only those that account for its movement, so that a parked car is left out.
    """
    known: Collection[str] = track.subjects if track else ()
    found = []
    for row in features[THINGS][0].tolist():
        best = int(np.argmax(row[4:]))
        found.append(Subject(THING_KINDS[best], Box(*row[:4]).placed_in(zoom), row[4 + best]))
    found = [thing for thing in found if thing.kind in _SUBJECT_KINDS]
    near = [thing for thing in found if track is None or _accounts_for(thing, track)]
    if (
        track
        and track.is_doubted
        and all(thing.probability < _UNMISTAKABLE_THING for thing in near)
    ):
        return []
    others = [
        t
        for t in near
        if t.kind != PERSON and t.probability > (_CLEAR_THING if t.kind in known else _NEW_THING)
    ]
    if peopled(labels) < _LIKELY:
        return others

    faint = [t for t in near if t.kind == PERSON and t.probability > _FAINT_THING]
    clear = [person for person in faint if person.probability > _CLEAR_THING]
    two, several = (labels["people"].get(count, 0.0) for count in ("two", "several"))
    most = 1 if two + several <= _LIKELY else 2 if two > several else len(clear)
    if people := clear[:most] or ([] if others else faint[:1]):
        return [person._replace(probability=peopled(labels)) for person in people] + others
    # The detector misses people who lie or are cut off, and the label still sees them.
    bystanders = [t for t in found if t.kind == PERSON and t.probability > _CLEAR_THING]
    if track and not others and not bystanders and peopled(labels) > _NEARLY_CERTAIN:
        return [Subject(PERSON, track.box, peopled(labels))]
    return others


def kinds_of(subjects: list[Subject]) -> Counter[str]:
    return Counter(subject.kind for subject in subjects)


def _accounts_for(thing: Subject, track: Track) -> bool:
    moved = track.box
    # When someone stops, the last thing to change is the place that they have just left.
    if thing.kind == PERSON and PERSON in track.subjects and thing.box.touches(moved):
        return True
    if thing.box.share_inside(moved) > _LEAST_OVERLAP:
        return True
    # A person may move only a hand, but a vehicle moves as a whole.
    return thing.kind != VEHICLE and moved.share_inside(thing.box) > _LEAST_OVERLAP
