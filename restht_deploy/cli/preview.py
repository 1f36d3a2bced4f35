"""A window with the picture and its caption."""

import os
import subprocess
import sys
from typing import Self

import numpy as np

from restht_deploy.errors import VideoError
from restht_deploy.live import Update
from restht_deploy.subtitles.lines import wrap
from restht_deploy.video.camera import opencv

TITLE = "restht-deploy"
_WIDTH, _TALLEST, _LINE_HEIGHT = 720, 720, 36
_QUIT_KEYS = (ord("q"), 27)
# Qt aborts the process if it cannot reach a display, so another process tries first.
_TRIAL = "import cv2; cv2.namedWindow('trial')"


class Preview:
    def __init__(self) -> None:
        self._cv2 = opencv()
        if sys.platform == "linux":
            os.environ.setdefault("QT_LOGGING_RULES", "*=false")
            trial = subprocess.run([sys.executable, "-c", _TRIAL], capture_output=True, check=False)
            if trial.returncode:
                raise VideoError("--preview found no display to open a window on; check DISPLAY")
        self._cv2.namedWindow(TITLE, self._cv2.WINDOW_AUTOSIZE | self._cv2.WINDOW_GUI_NORMAL)
        self._text = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cv2.destroyAllWindows()

    def take(self, update: Update) -> bool:
        """False once the user has closed the window."""
        cv2, frame = self._cv2, update.frame
        if update.caption or frame.blank:
            self._text = update.caption.text if update.caption else ""
        height = max(2, min(_TALLEST, round(_WIDTH / frame.aspect)))
        width = max(2, min(_WIDTH, round(height * frame.aspect)))
        scaled = (height, width) if frame.source.rotation % 180 else (width, height)
        canvas = np.zeros((height + 2 * _LINE_HEIGHT + 12, _WIDTH, 3), np.uint8)
        left = (_WIDTH - width) // 2
        picture = frame.scaler(frame.source, *scaled, "FAST_BILINEAR")
        canvas[:height, left : left + width] = picture[..., ::-1]
        for row, line in enumerate(wrap(self._text) or [], 1):
            corner = (12, height + row * _LINE_HEIGHT - 4)
            cv2.putText(canvas, line, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.9, (255,) * 3, 2)
        cv2.imshow(TITLE, canvas)
        if cv2.waitKey(1) & 0xFF in _QUIT_KEYS:
            return False
        return bool(cv2.getWindowProperty(TITLE, cv2.WND_PROP_VISIBLE) != 0)
