"""The default frame encoder: SigLIP 2's vision tower, which also yields regions.

Attribute names follow the published weights, so that a graph can be filled from that file by name.
"""

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, normalize

from restht_deploy.bundles.hub import SIGLIP, read_tensors
from restht_deploy.models.attention import (
    MASKED,
    attend,
    attention_scores,
    merge_heads,
    split_heads,
)
from restht_deploy.models.things import WEIGHTS as THING_WEIGHTS
from restht_deploy.models.things import ThingHead

FRAME_SIZE = 224
WIDTH = 768
_PATCH, _HEADS, _LAYERS = 16, 12, 12
GRID = FRAME_SIZE // _PATCH
_BOX_SIDE, _BOX_STRIDE = 5, 3  # in patches: 4 x 4 boxes, each overlapping its neighbours
_THING_PROBABILITIES = 0.15, 0.4  # between them, a region narrows from the whole frame to a thing
_SPARE_PROBABILITY = 0.05  # under it, a row of things is only there to fill its slot
_OUTSIDE_PENALTY = 30.0  # taken from the attention score of a patch outside a thing's box


def _layer_norm() -> nn.LayerNorm:
    return nn.LayerNorm(WIDTH, eps=1e-6)


class _Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(gelu(self.fc1(tokens), approximate="tanh"))


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer_norm1, self.layer_norm2, self.mlp = _layer_norm(), _layer_norm(), _Mlp()
        self.self_attn = nn.ModuleDict(
            {f"{name}_proj": nn.Linear(WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.layer_norm1(tokens)
        q, k, v = (split_heads(self.self_attn[f"{name}_proj"](normed), _HEADS) for name in "qkv")
        tokens = tokens + self.self_attn["out_proj"](attend(q, k, v))
        return tokens + self.mlp(self.layer_norm2(tokens))


class _Embeddings(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patch_embedding = nn.Conv2d(3, WIDTH, _PATCH, stride=_PATCH)
        self.position_embedding = nn.Embedding(GRID**2, WIDTH)

    def forward(self, pixels: Tensor) -> Tensor:
        positions = self.position_embedding.weight
        image = pixels.to(positions.dtype).permute(0, 3, 1, 2) / 127.5 - 1
        return self.patch_embedding(image).flatten(2).transpose(1, 2) + positions


class _PoolingHead(nn.Module):
    """The tower's attention pooling, which can be confined to parts of the frame."""

    def __init__(self) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.attention = nn.MultiheadAttention(WIDTH, _HEADS)  # holds the weights only
        self.layernorm, self.mlp = _layer_norm(), _Mlp()

    def scores_and_values(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Attention scores [batch, heads, 1, patches], and the values that they weigh."""
        weight, bias = self.attention.in_proj_weight, self.attention.in_proj_bias
        query = linear(self.probe, weight[:WIDTH], bias[:WIDTH])
        keys, values = linear(patches, weight, bias)[..., WIDTH:].chunk(2, -1)
        scores = attention_scores(split_heads(query, _HEADS), split_heads(keys, _HEADS))
        return scores, split_heads(values, _HEADS)

    def forward(self, scores: Tensor, values: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Unit vectors for the whole frame, and for each of `masks` [batch, regions, patches]."""
        weights = torch.cat([scores, scores + masks[:, None]], 2).softmax(-1)
        pooled = self.attention.out_proj(merge_heads(weights @ values))
        pooled = normalize(pooled + self.mlp(self.layernorm(pooled)), dim=-1, eps=1e-4)
        return pooled[:, 0], pooled[:, 1:]


class _Tower(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embeddings = _Embeddings()
        self.encoder = nn.ModuleDict({"layers": nn.Sequential(*(_Layer() for _ in range(_LAYERS)))})
        self.post_layernorm = _layer_norm()
        self.head = _PoolingHead()

    def patches(self, pixels: Tensor) -> Tensor:
        """uint8 RGB [batch, 224, 224, 3] -> [batch, patches, WIDTH]"""
        return self.post_layernorm(self.encoder["layers"](self.embeddings(pixels)))


class _FrameEncoder(nn.Module):
    def __init__(self, regions: int) -> None:
        super().__init__()
        self.regions = regions
        with torch.device("meta"):
            self.vision_model = _Tower()
        weights = read_tensors(SIGLIP, self.state_dict())
        self.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()}, assign=True)
        self.eval()


class SiglipFrameEncoder(_FrameEncoder):
    """Its regions are the most attended of 16 fixed boxes."""

    boxes: Tensor
    inside: Tensor

    def __init__(self, regions: int) -> None:
        super().__init__(regions)
        starts = range(0, GRID - _BOX_SIDE + 1, _BOX_STRIDE)
        corners = [(x, y, x + _BOX_SIDE, y + _BOX_SIDE) for y in starts for x in starts]
        inside = torch.zeros(len(corners), GRID, GRID)
        for box, (left, top, right, bottom) in zip(inside, corners, strict=True):
            box[top:bottom, left:right] = 1
        self.register_buffer("boxes", torch.tensor(corners) / GRID, persistent=False)
        self.register_buffer("inside", inside.flatten(1), persistent=False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Appearance, regions and their boxes."""
        head = self.vision_model.head
        scores, values = head.scores_and_values(self.vision_model.patches(pixels))
        chosen = (scores.softmax(-1).sum((1, 2)) @ self.inside.T).topk(self.regions).indices
        return *head(scores, values, (1 - self.inside[chosen]) * MASKED), self.boxes[chosen]


class SiglipThingsEncoder(_FrameEncoder):
    """Its regions are the things that a detector finds. Spare regions are the whole frame."""

    def __init__(self, regions: int) -> None:
        super().__init__(regions)
        self.detector = ThingHead(WIDTH, GRID).eval()
        self.detector.load_state_dict(load_file(THING_WEIGHTS))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return self.pooled(self.vision_model.patches(pixels))

    def pooled(self, patches: Tensor) -> tuple[Tensor, ...]:
        """Appearance, regions, their boxes, and the things as `bundle.THINGS` lays them out."""
        kinds, boxes = self.detector(patches, self.regions)
        least, most = _THING_PROBABILITIES
        probability = kinds.amax(-1, keepdim=True)
        presence = ((probability - least) / (most - least)).clamp(0, 1)
        regions = presence * boxes + (1 - presence) * boxes.new_tensor([0, 0, 1, 1])
        lower, upper = regions[:, :, None].chunk(2, -1)
        centres = self.detector.centres
        # A mask with soft edges keeps small differences between back ends small.
        outside = ((lower - centres).maximum(centres - upper).amax(-1) * GRID).clamp(0, 1)
        head = self.vision_model.head
        pooled = head(*head.scores_and_values(patches), -_OUTSIDE_PENALTY * outside)
        # Spare rows tie at 0, and each back end picks other ones, so their boxes shrink to nothing.
        boxes = boxes * (probability / _SPARE_PROBABILITY).clamp(max=1)
        return *pooled, regions, torch.cat([boxes, kinds], -1)
