"""Weighing what the model's check says of a sentence: truth against how much it tells."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from restht_deploy.bundles.behaviour import Selection


class Support(NamedTuple):
    log_truth: float = 0.0  # of the probability that every word is true
    information: float = 0.0  # how far its distinct words stand out in the picture
    words: int = 0


def merit(support: Support, logprob: float, selection: Selection) -> float:
    """A clause earns its place only if what it tells outweighs the chance that it is false."""
    return (
        support.log_truth
        + selection.information_weight * support.information
        + selection.word_weight * support.words
        + selection.likelihood_weight * logprob
    )


def is_hopeless(support: Support, selection: Selection) -> bool:
    """Further words cannot make a sentence likelier to be true."""
    return math.exp(support.log_truth) < selection.min_confidence


def disagreements(
    sentences: Sequence[Sequence[str]], small_words: Collection[str]
) -> list[list[float]]:
    """For each sentence of each keyframe, how many of its words another keyframe lacks, on average.

    A word that is true of a shot comes up for most of its keyframes, and a guess seldom does.
    """
    words = [[set(text.lower().split()) - set(small_words) for text in own] for own in sentences]
    offered = [set[str]().union(*own) for own in words]
    others = max(len(sentences) - 1, 1)
    return [[sum(len(said - seen) for seen in offered) / others for said in own] for own in words]
