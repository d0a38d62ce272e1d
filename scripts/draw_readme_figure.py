"""Draws docs/images/overview.png from generated data."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import fastrpca

scene = fastrpca.datasets.make_clip(objects=6, lighting=0.25)
M = scene.frames.reshape(len(scene.frames), -1)
L, S = fastrpca.decompose(M)

frame = 2 * len(M) // 3
panels = {
    "a frame of M": M[frame],
    "= low-rank part L": L[frame],
    "+ sparse part S": 128 + S[frame],
}
figure, axes = pyplot.subplots(1, 3, figsize=(9, 2.6), layout="constrained")
for panel, (title, row) in zip(axes, panels.items(), strict=True):
    panel.imshow(np.clip(row, 0, 255).astype(np.uint8).reshape(scene.frames.shape[1:]))
    panel.set_title(title)
    panel.set_axis_off()
figure.savefig(Path(__file__).parents[1] / "docs/images/overview.png", dpi=80)
