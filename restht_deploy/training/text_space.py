"""Captions in SigLIP 2's text space, which lets captions without pictures train the model."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from restht_deploy.models.base import Tensors
from restht_deploy.training.corpus import Corpus, distinct_words

_CHUNK = 8192
_MAP_RIDGE = 0.3  # times the mean variance of a text dimension


def _solve(gram: Tensor, products: Tensor, ridge: float) -> Tensor:
    eye = torch.eye(len(gram), device=gram.device)
    return torch.linalg.solve(gram + ridge * eye, products)


def _picture_map(texts: Tensor, pictures: Tensor) -> Tensor:
    """Ridge regression from text to picture, drawn towards a multiple of the identity.

    The two spaces are aligned already, which holds for topics that no paired clip shows.
    """
    texts, pictures = texts - texts.mean(0), pictures - pictures.mean(0)
    gram = texts.T @ texts
    slope = (texts * pictures).sum() / gram.trace().clamp(min=1e-6)
    ridge = _MAP_RIDGE * gram.diagonal().mean().item() + 1e-3
    correction = _solve(gram, texts.T @ (pictures - slope * texts), ridge)
    return slope * torch.eye(len(gram), device=gram.device) + correction


class TextSpace:
    def __init__(self, corpus: Corpus, embeddings: Tensor) -> None:
        """`embeddings` holds a unit vector for each of the corpus's captions."""
        self._corpus = corpus
        embeddings = embeddings.to(corpus.device)
        self._embeddings = embeddings - embeddings.mean(0, dtype=torch.float32).to(embeddings.dtype)
        self.centres = corpus.captions.means(self._embeddings)
        self.directions = normalize(self.centres, dim=-1)
        self._maps = {}
        for name in corpus.features.keys() & {"appearance", "regions"}:
            rows = corpus.features[name].rows
            pictures = corpus.features[name].means(rows if rows.ndim == 2 else rows.mean(1))
            self._maps[name] = _picture_map(self.centres[: corpus.seen], pictures)
        self.word_vectors = self._fit_word_vectors()
        seen = self.directions[: corpus.seen]
        nearest = min(1024, corpus.seen)
        self._similar = torch.cat(
            [(part @ seen.T).topk(nearest).indices for part in self.directions.split(1024)]
        )

    def _fit_word_vectors(self) -> Tensor:
        """Vectors whose sum over a caption's words comes nearest to its embedding."""
        rows, device = self._corpus.captions.rows, self._corpus.device
        used = rows.clamp(min=0).unique()
        size = len(used)
        gram = torch.zeros(size * size, device=device)
        products = torch.zeros(size, self._embeddings.shape[1], device=device)
        chunks = rows.split(_CHUNK), self._embeddings.split(_CHUNK)
        for tokens, embeddings in zip(*chunks, strict=True):
            words, weights = _bag(tokens)
            words = torch.searchsorted(used, words)
            pairs = words[:, :, None] * size + words[:, None]
            gram.index_add_(0, pairs.flatten(), (weights[:, :, None] * weights[:, None]).flatten())
            for column, weight in zip(words.T, weights.T, strict=True):
                products.index_add_(0, column, weight[:, None] * embeddings)
        vectors = products.new_zeros(self._corpus.vocabulary_size, products.shape[1])
        return vectors.index_copy_(0, used, _solve(gram.view(size, size), products, ridge=0.3))

    def embed(self, tokens: Tensor) -> Tensor:
        """A quick stand-in for the text tower: [..., length] -> unit vectors."""
        words, weights = _bag(tokens.flatten(0, -2))
        sums = embedding_bag(words, self.word_vectors, per_sample_weights=weights, mode="sum")
        return normalize(sums, dim=-1).view(*tokens.shape[:-1], -1)

    def draw_donors(self, clips: Tensor, similar: int) -> Tensor:
        if not similar:
            return torch.randint_like(clips, self._corpus.seen)
        return self._similar[clips, torch.randint_like(clips, min(similar, self._similar.shape[1]))]

    def imagine(
        self, window: Tensors, donors: Tensor, clips: Tensor, captions: Tensor, emphasis: Tensor
    ) -> Tensors:
        """Move each donor's features by the difference between its captions and the clip's.

        The result keeps all that captions do not explain, so it is as noisy as real features.
        """
        drawn = self._embeddings[captions].float().mean(1)
        change = torch.lerp(self.centres[clips], drawn, emphasis[:, None]) - self.centres[donors]
        moved = dict(window)
        for name, mapping in self._maps.items():
            shift = (change @ mapping).view(len(clips), *[1] * (window[name].ndim - 2), -1)
            moved[name] = normalize(window[name] + shift, dim=-1)
        return moved


def _bag(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Each caption's distinct words, with weights of unit length."""
    ordered, distinct = distinct_words(tokens)
    return ordered.clamp(min=0), normalize(distinct.float(), dim=1)
