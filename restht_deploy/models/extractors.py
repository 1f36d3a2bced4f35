"""The feature sets: which network turns a keyframe into which features."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from restht_deploy.errors import ModelError
from restht_deploy.models import siglip


class FeatureSet(NamedTuple):
    network: Callable[[int], nn.Module]  # takes the number of regions
    picture_shape: tuple[int, ...]
    outputs: tuple[str, ...]
    sizes: dict[str, int]  # the settings that it dictates


def _vgg16(_: int) -> nn.Module:
    from restht_deploy.models.paper_features import Vgg16FrameEncoder

    return Vgg16FrameEncoder()


def _paper(regions: int) -> nn.Module:
    from restht_deploy.models.paper_features import PaperFrameEncoder

    return PaperFrameEncoder(regions)


FEATURE_SETS = {
    "siglip2": FeatureSet(
        siglip.SiglipFrameEncoder,
        (siglip.FRAME_SIZE, siglip.FRAME_SIZE, 3),
        ("appearance", "regions", "boxes"),
        {"appearance_size": siglip.WIDTH, "motion_size": 0, "region_size": siglip.WIDTH},
    ),
    "vgg16": FeatureSet(_vgg16, (224, 224, 3), ("appearance",), {"appearance_size": 4096}),
    "paper": FeatureSet(
        _paper,
        (16, 299, 299, 3),
        ("appearance", "motion", "regions", "boxes"),
        {"appearance_size": 1536, "motion_size": 1024, "region_size": 256},
    ),
}


def frame_encoder(features: str, regions: int) -> nn.Module:
    try:
        return FEATURE_SETS[features].network(regions).eval()
    except ImportError as error:
        raise ModelError(
            f"the {features} features need an extra: pip install '.[paper]'"
        ) from error
