"""What belongs to one model besides its weights: its styles, decoding rules and thresholds.

A checkpoint stores it, and export copies it into the manifest. The defaults change nothing: with
them, a bundle says what its PyTorch model says.
"""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import Field, model_validator

from restht_deploy.support.records import Record

MAX_BEAMS = 16
DOWN = "down"  # the topic of an event in which someone falls or lies down
EVENT_TOPICS = frozenset({"person", "vehicle", "animal", DOWN})

Probability = Annotated[float, Field(ge=0, le=1)]
Cosine = Annotated[float, Field(ge=-1, le=1)]
Weight = Annotated[float, Field(ge=-100, le=100)]


class Selection(Record):
    """How a model with a check chooses among sentences.

    A sentence scores the logarithm of its probability of being true, plus the weighted terms below.
    """

    information_weight: Weight = 0.0  # times how far its words stand out in the picture
    word_weight: Weight = 0.0  # for each word
    likelihood_weight: Weight = 0.0  # times its log-probability, which keeps it fluent
    typicality_weight: Weight = 0.0  # times its keyframe's mean cosine with the whole window
    # A cost for each word, times the share of the other keyframes whose sentences all lack it.
    disagreement_weight: Weight = 0.0
    # The check has learned only from words that a model would say, so it is not asked of others.
    min_word_probability: Probability = 0.005
    min_confidence: Probability = 0.0  # a sentence less likely than this to be true is not said


class Style(Record):
    beams: int = Field(default=1, ge=1, le=MAX_BEAMS)
    guided: bool = True  # the setting `guidance` applies
    blend_keyframes: bool = True  # False: a sentence describes one keyframe
    early_end_probability: Probability = 0.02  # a sentence may stop where its end is this likely
    avoids_words: bool = True  # it never says one of the behaviour's `avoided_words`
    quotes_text: bool = False  # it reads title cards and slides, which needs the label `medium`
    selection: Selection | None = None  # None: the likeliest sentence
    shorter: str | None = None  # the style to try when a sentence is too long for its cue


class EventWords(Record):
    """How the model speaks of one topic."""

    words: tuple[str, ...] = Field(min_length=1)  # a sentence with one of these tells of it
    # What is said when the model has no sentence that agrees with the event.
    seen: str = Field(min_length=1)
    gone: str = Field(min_length=1)

    def is_named_in(self, sentence: str) -> bool:
        return not set(sentence.lower().split()).isdisjoint(self.words)


class Events(Record):
    """For a model that can tell who is before a fixed camera, by its things and its labels."""

    topics: dict[str, EventWords]
    empty_words: tuple[str, ...] = ()  # never said of a picture in which someone is seen

    @model_validator(mode="after")
    def _has_every_topic(self) -> Self:
        if self.topics.keys() != EVENT_TOPICS:
            raise ValueError(f"the topics must be {', '.join(sorted(EVENT_TOPICS))}")
        return self


class Behaviour(Record):
    styles: dict[str, Style] = Field(min_length=1)  # the first is the default
    no_repeats: bool = False  # no word comes twice, except the small words when they are apart
    small_words: tuple[str, ...] = ()  # they carry no information, and never end a sentence
    # "A" and "an" must suit the next word, and `no_repeats` covers a word's other forms too.
    english_grammar: bool = False
    avoided_words: tuple[str, ...] = ()
    same_picture_cosine: Cosine = 0.92  # above it, a jump between frames was a flash, not a cut
    same_scene_cosine: Cosine = 0.88  # below it, the content of a shot has changed
    weak_confidence: Probability = 0.6  # the review page marks cues under it
    describes_blank_frames: bool = False
    events: Events | None = None  # None: only a change of the whole picture starts a cue

    @model_validator(mode="after")
    def _shorter_styles_exist(self) -> Self:
        for style in self.styles.values():
            if style.shorter is not None and style.shorter not in self.styles:
                raise ValueError(f"there is no style {style.shorter!r} to be the shorter one")
        return self

    def calls_empty(self, sentence: str) -> bool:
        words = self.events.empty_words if self.events else ()
        return not set(sentence.lower().split()).isdisjoint(words)

    @classmethod
    def plain(cls, styles: Iterable[str], blend_keyframes: bool = True) -> Self:
        """No rules, and the likeliest sentence in each style."""
        names = list(styles)
        shorter = "brief" if "brief" in names else None
        return cls(
            styles={
                name: Style(
                    # A wider search finds safer and less specific sentences, which suits `brief`.
                    beams=3 if name == "brief" else 1,
                    guided=name != "brief",
                    blend_keyframes=blend_keyframes,
                    shorter=shorter,
                )
                for name in names
            }
        )
