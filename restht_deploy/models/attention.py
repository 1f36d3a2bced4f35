"""Multi-head attention from MatMul and Softmax, which every ONNX back end accepts."""

from torch import Tensor

# Added to a score to rule it out. Minus infinity, or float32's minimum, would overflow FP16.
MASKED = -1e4


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    """[batch, length, width] -> [batch, heads, length, width / heads]"""
    return tokens.unflatten(-1, (heads, -1)).transpose(1, 2)


def merge_heads(tokens: Tensor) -> Tensor:
    return tokens.transpose(1, 2).flatten(2)


def attention_scores(queries: Tensor, keys: Tensor) -> Tensor:
    return queries @ keys.transpose(-1, -2) * queries.shape[-1] ** -0.5


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Equation 2 on split heads, merged again. `mask` is added to the scores."""
    scores = attention_scores(queries, keys)
    if mask is not None:
        scores = scores + mask
    return merge_heads(scores.softmax(-1) @ values)
