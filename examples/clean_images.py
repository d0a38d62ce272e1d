"""Removes occlusions and impulse noise from images of one object under varying illumination."""

import numpy as np

import fastrpca

# A matt dome, lit from 40 directions.
random = np.random.default_rng(0)
y, x = np.mgrid[-0.5:0.5:64j, -0.5:0.5:64j]
normals = np.dstack([x, y, np.sqrt(1 - x**2 - y**2)])
albedo = 160 + 40 * np.sign(np.sin(20 * x) * np.sin(20 * y))
lights = np.column_stack([random.uniform(-0.6, 0.6, (40, 2)), np.ones(40)])
clean = np.einsum("yx,yxk,ik->iyx", albedo, normals, lights)

images = np.rint(clean).astype(np.uint8)
images[random.random(images.shape) < 0.05] = 255
for image, (top, left) in zip(images, random.integers(0, 48, (40, 2)), strict=True):
    image[top : top + 16, left : left + 16] = 0

# Each image is one row.
result = fastrpca.decompose(images.reshape(len(images), -1))
restored = result.low_rank.reshape(images.shape)

error_before, error_after = np.abs(images - clean).mean(), np.abs(restored - clean).mean()
print(f"rank {result.rank}; mean error in grey levels: {error_before:.1f} -> {error_after:.2f}")
