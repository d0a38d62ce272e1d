"""Writers of video files and image sequences."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from fastrpca._io.frames import load_frames, open_frame_stream


def write_video(path, frames, codec="ffv1", pixel_format="bgr0", source_format="rgb24", **options):
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(codec, Fraction(30))
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        stream.codec_context.pix_fmt = pixel_format
        for frame in frames:
            file.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), source_format)
                )
            )
        file.mux(stream.encode())
    return path


def write_image_directory(path, frames, suffix=".png"):
    path.mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(path / f"frame{index}{suffix}")
    return path


def write_tiff(path, frames):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others)
    return path


def read_frames(source, start=0, stop=None, stride=1, channel=None):
    return load_frames(open_frame_stream(source, start, stop, stride, 1, channel), False)
