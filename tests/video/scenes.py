"""Generated videos, and scores of their separation."""

import numpy as np
from scipy.ndimage import gaussian_filter


def compute_age(estimate, ground_truth):
    return np.abs(estimate.astype(float) - ground_truth).mean()


def compute_f_measure(masks, ground_truth):
    masks = np.asarray(masks)
    return 2 * (masks & ground_truth).sum() / (masks.sum() + ground_truth.sum())


def add_noise(frames, deviation=2):
    noise = deviation * np.random.default_rng(0).standard_normal(frames.shape, np.float32)
    return np.clip(np.rint(frames + noise), 0, 255).astype(np.uint8)


def add_figure(frames, present, jitter):
    """Draw a dark, chequered figure in the frames ``present``."""
    frames, random = frames.copy(), np.random.default_rng(1)
    y, x = np.mgrid[25:60, 40:56]
    for index in present:
        dy, dx, shear = jitter * random.standard_normal(3)
        pattern = np.sin((x + dx + shear * (y - 42) / 17) / 2) + np.sin((y + dy) / 2)
        frames[index, y, x] = (50 + 25 * pattern)[..., None]
    return add_noise(frames)


def make_texture(height, width, seed=0):
    """Return a grey image with detail at several scales, mean 128 and deviation 30."""
    random = np.random.default_rng(seed)
    image = sum(
        radius * gaussian_filter(random.normal(size=(height, width)), radius)
        for radius in (1.5, 4, 10)
    )
    return 128 + 30 * (image - image.mean()) / image.std()


def make_box_masks(shape, box_shape, seed=0):
    """Return masks with one box per frame, at a random position 4 pixels from the edges."""
    masks = np.zeros(shape, bool)
    corners = np.random.default_rng(seed).integers(
        4, np.subtract(shape[1:], box_shape) - 4, (shape[0], 2)
    )
    for mask, (y, x) in zip(masks, corners, strict=True):
        mask[y : y + box_shape[0], x : x + box_shape[1]] = True
    return masks
