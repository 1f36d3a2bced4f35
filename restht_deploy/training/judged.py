"""Training the check on judged sentences, whose pictures the rest of the model never trains on."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from restht_deploy.errors import DatasetError
from restht_deploy.evaluation.dataset import FALSE_MARK, Clip
from restht_deploy.inference.features import Features, filled_window, joined
from restht_deploy.inference.search import Rules
from restht_deploy.inference.vocabulary import Vocabulary
from restht_deploy.models.check import Signals
from restht_deploy.models.checkpoint import Checkpoint
from restht_deploy.models.restht import Restht
from restht_deploy.training.words import plain

_PICTURES_AT_ONCE = 64


class Judged(NamedTuple):
    """A picture, and sentences of it as far as their first false token."""

    features: Features
    sentences: list[tuple[list[int], bool]]  # the tokens, and whether the last one is true


def until_false(sentence: str, vocabulary: Vocabulary) -> tuple[list[int], bool]:
    """The check assumes that earlier words are true, so what follows a false one teaches nothing.

    A sentence is also cut short before a word that the model does not have.
    """
    tokens: list[int] = []
    for word in sentence.split():
        if word == FALSE_MARK:
            return [*tokens, vocabulary.end], False
        pieces = vocabulary.encode(plain(word))
        if vocabulary.unknown in pieces:
            return tokens, True
        if word.startswith(FALSE_MARK):
            return [*tokens, *pieces[:1]], False
        tokens += pieces
    return [*tokens, vocabulary.end], True


def read_judged(
    clips: Sequence[Clip], features: Sequence[Features], vocabulary: Vocabulary, max_tokens: int
) -> list[Judged]:
    judged = []
    for clip, own in zip(clips, features, strict=True):
        cut = (until_false(sentence, vocabulary) for sentence in clip.judged)
        if usable := [pair for pair in cut if 0 < len(pair[0]) <= max_tokens]:
            judged.append(Judged(own, usable))
    return judged


class CheckLoss:
    """The rest of the model is frozen, so what the check reads is computed once."""

    def __init__(self, checkpoint: Checkpoint, judged: Sequence[Judged], batch: int) -> None:
        model, styles = checkpoint.model.eval(), checkpoint.behaviour.styles
        if not isinstance(model, Restht) or model.check is None or not judged:
            raise DatasetError('check_only needs a model with grounding, and "judged" sentences')
        self._check, self._batch = model.check, batch
        # The styles that keep silent on the check's word are the ones that it must be right about.
        relying = [name for name, s in styles.items() if s.selection and s.selection.min_confidence]
        parts = [
            part
            for style in relying or styles
            for first in range(0, len(judged), _PICTURES_AT_ONCE)
            for part in _read_words(
                model,
                judged[first : first + _PICTURES_AT_ONCE],
                Rules(checkpoint.behaviour, style, checkpoint.vocabulary),
            )
        ]
        *signals, self.truths = map(torch.cat, zip(*parts, strict=True))
        self.signals = Signals(*signals)

    def __call__(self) -> Tensor:
        rows = torch.randint(len(self.truths), [self._batch], device=self.truths.device)
        logits = self._check.train().member_logits(Signals(*(s[rows] for s in self.signals)))
        return binary_cross_entropy_with_logits(
            logits[..., 0], self.truths[rows].expand_as(logits[..., 0])
        )


def _allowed_length(tokens: list[int], rules: Rules) -> int:
    refused = (i for i, token in enumerate(tokens) if not rules.allow(tuple(tokens[:i]), token))
    return next(refused, len(tokens))


@torch.no_grad()
def _read_words(model: Restht, judged: Sequence[Judged], rules: Rules) -> list[tuple[Tensor, ...]]:
    """Step through the sentences as the search would: for each step, signals and truths."""
    device = model.segments.device
    arrays = joined([filled_window(one.features, model.settings.window) for one in judged])
    window = {
        name: torch.from_numpy(rows).to(device, torch.float32) for name, rows in arrays.items()
    }
    # Sentences of one picture often begin alike, and each beginning counts once. One that the
    # rules forbid never reaches the check, so it does not count at all.
    verdicts = {
        (picture, tuple(tokens[:length])): length < len(tokens) or ends_true
        for picture, one in enumerate(judged)
        for tokens, ends_true in one.sentences
        for length in range(1, _allowed_length(tokens, rules) + 1)
    }
    state = model.start(window)
    rows: dict[tuple[int, tuple[int, ...]], int] = {(p, ()): p for p in range(len(judged))}
    previous = torch.full([len(judged)], rules.start, device=device)
    steps: list[tuple[Tensor, ...]] = []
    for length in range(1, max((len(tokens) for _, tokens in verdicts), default=0) + 1):
        logits, state = model.step(previous, state)
        keys = [key for key in verdicts if len(key[1]) == length]
        parents = torch.tensor(
            [rows[picture, tokens[:-1]] for picture, tokens in keys], device=device
        )
        words = torch.tensor([tokens[-1] for _, tokens in keys], device=device)
        state = {name: tensor[parents] for name, tensor in state.items()}
        signals = model.check_signals(words[:, None], previous[parents], logits[parents], state)
        steps.append((*signals, logits.new_tensor([verdicts[key] for key in keys])))
        rows, previous = {key: row for row, key in enumerate(keys)}, words
    return steps
