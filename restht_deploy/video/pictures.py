"""A decoded frame of any pixel format and orientation -> an upright 8-bit RGB picture."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

Picture = NDArray[np.uint8]  # [height, width, 3]

_PQ, _HLG = 16, 18  # transfer characteristics, ITU-T H.273
_WHITE_NITS = 203  # where SDR white sits in an HDR signal, ITU-R BT.2408
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593])
_KNEE = 0.8  # of SDR white; brighter light is rolled off instead of clipped


def _pq_nits(signal: NDArray[Any]) -> NDArray[Any]:
    power = signal ** (1 / 78.84375)
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _hlg_nits(signal: NDArray[Any]) -> NDArray[Any]:
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, upper)
    return 1000 * scene * (scene @ _BT2020_LUMA)[..., None] ** 0.2


def _tone_map(deep: NDArray[Any], transfer: int) -> Picture:
    """16-bit BT.2100 -> 8-bit BT.709. Read as it is, HDR looks grey and washed out."""
    nits = (_pq_nits if transfer == _PQ else _hlg_nits)(deep / 65535)
    light = np.maximum(nits @ _BT2020_TO_BT709.T / _WHITE_NITS, 0)
    rolled = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return np.round(255 * np.where(light < _KNEE, light, rolled) ** (1 / 2.4)).astype(np.uint8)


def _upright(picture: Picture, frame: av.VideoFrame) -> Picture:
    """Apply the display matrix: quarter turns and mirroring."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return picture
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        picture, a, d = picture.transpose(1, 0, 2), c, b
    return picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def fitted(aspect: float, longest_side: int) -> tuple[int, int]:
    """Width and height."""
    width, height = (max(2, round(longest_side * min(1, ratio))) for ratio in (aspect, 1 / aspect))
    return width, height


class Scaler:
    """Converts the frames of one source, keeping FFmpeg's set-up from one frame to the next."""

    def __init__(self, pixel_aspect: float = 1.0) -> None:
        self.pixel_aspect = pixel_aspect
        self._reformatters: dict[tuple[int, int], VideoReformatter] = {}

    def __call__(self, frame: av.VideoFrame, width: int, height: int, method: str) -> Picture:
        hdr = frame.color_trc in (_PQ, _HLG)
        reformatter = self._reformatters.setdefault((width, height), VideoReformatter())
        scaled: NDArray[Any] = reformatter.reformat(
            frame,
            width,
            height,
            "rgb48le" if hdr else "rgb24",
            interpolation=method,
            src_color_range=frame.color_range,
            threads=1,
        ).to_ndarray()
        picture = _tone_map(scaled, frame.color_trc) if hdr else scaled
        return np.ascontiguousarray(_upright(picture, frame))
