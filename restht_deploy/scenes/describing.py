"""A scene's keyframes, event and text -> the sentences that may be said of it, best first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from restht_deploy.bundles.behaviour import EventWords
from restht_deploy.inference.features import joined
from restht_deploy.inference.runtime import Runtime
from restht_deploy.reading.watching import Card
from restht_deploy.results import Caption
from restht_deploy.scenes.cards import quoted
from restht_deploy.scenes.keyframes import Event, Keyframe


def describe(
    runtime: Runtime,
    window: Sequence[Keyframe],
    event: Event | None = None,
    card: Card | None = None,
) -> Iterator[Caption]:
    features = joined([keyframe.features for keyframe in window])
    captions: Iterable[Caption] = runtime.captions(features)
    if event and (wording := runtime.behaviour.events):
        labels = {k: max(v, key=v.__getitem__) for k, v in runtime.labels(features).items()}
        plain = Caption("", event.probability, labels.get("medium"), labels.get("people"))
        captions = _telling(event, wording.topics[event.topic], list(captions), plain)
    return quoted(card, captions)


def _telling(
    event: Event, topic: EventWords, captions: list[Caption], plain: Caption
) -> list[Caption]:
    """The sentences that agree with the event, and then the event alone, in case none fits."""
    agreeing = [c for c in captions if topic.is_named_in(c.text) != event.is_departure]
    return [*agreeing, replace(plain, text=topic.gone if event.is_departure else topic.seen)]
