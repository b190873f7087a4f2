"""What mypy and pyright must make of the public calls. `make lint` runs both on this file, which is never executed.

Each wrong call carries both checkers' ignore comments, and both are set to fail on an ignore that is not needed.
"""

from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO, assert_type

import av
import numpy as np
from numpy.typing import NDArray

import cudascale
from cudascale import Batch, Frame, Report, Scaler, TensorScaler, fill_border, scale, scale_file, scale_files, to_tensor


class Tensor:
    """Stands for torch.Tensor."""

    def data_ptr(self) -> int:
        raise NotImplementedError


def results_have_types(image: NDArray[np.uint8], frame: Frame, decoded: av.VideoFrame, tensor: Tensor) -> None:
    assert_type(scale(image, width=5, filter="lanczos"), NDArray[np.uint8])
    assert_type(scale(frame, filter=cudascale.Lanczos(2), format="nv12", matrix=frame.matrix), Frame)
    assert_type(scale(decoded, crop=(0, 0, 4.5, 4), background="white"), av.VideoFrame)
    assert_type(scale(tensor, layout="nchw", device="cuda"), Tensor)
    assert_type(scale([frame, frame], crop=[(0, 0, 4, 4), None]), list[Frame])
    assert_type(scale(image, out=tensor), Tensor)
    assert_type(Scaler(width=np.int64(5), fit="pad")(image), NDArray[np.uint8])
    assert_type(to_tensor([image], dtype=np.float16, mean=(0.5, 0.4, 0.3), std=np.ones(3)), np.ndarray)
    assert_type(TensorScaler(dtype="float16", order="hwc")(tensor), Tensor)
    assert_type(to_tensor(frame), Any)  # A frame's type does not say which library holds its planes.
    assert_type(fill_border(image, (1, 2, 1, 2), "replicate"), NDArray[np.uint8])
    assert_type(Frame.empty("nv12", 4, 4, matrix="bt709", peak=1000), Frame)


def mistakes_are_rejected(image: NDArray[np.uint8], decoded: av.VideoFrame) -> None:
    scale(image, widht=5)  # type: ignore  # pyright: ignore
    scale(image, filter="lanczoz")  # type: ignore  # pyright: ignore
    scale(image, width="5")  # type: ignore  # pyright: ignore
    scale(image, dtype="float16")  # type: ignore  # pyright: ignore
    Scaler(widht=5)  # type: ignore  # pyright: ignore
    Scaler(fit="cover")  # type: ignore  # pyright: ignore
    to_tensor(image, widht=5)  # type: ignore  # pyright: ignore
    to_tensor(image, dtype="float8")  # type: ignore  # pyright: ignore
    TensorScaler(filter="lanczoz")  # type: ignore  # pyright: ignore
    TensorScaler(format="nv12")  # type: ignore  # pyright: ignore
    fill_border(image, 1, layout="whc")  # type: ignore  # pyright: ignore
    Frame([image], "rgb24", matirx="bt709")  # type: ignore  # pyright: ignore
    Frame.empty("nv12", 4, 4, matirx="bt709")  # type: ignore  # pyright: ignore
    Frame.from_buffer(image, "nv12", 4, 4, matirx="bt709")  # type: ignore  # pyright: ignore
    Frame.from_av(decoded, matirx="bt709")  # type: ignore  # pyright: ignore


def the_reader_has_types(path: Path, file: BinaryIO, indices: NDArray[np.int64], times: NDArray[np.float64]) -> None:
    assert_type(cudascale.probe(file).videos[0].fps, float)
    with cudascale.open(path, width=5, dtype="uint8", framework="torch", source_tags={"matrix": "bt601"}) as video:
        assert_type(video, cudascale.VideoReader)
        assert_type(video[0], Batch)
        assert_type(video[indices], Batch)
        assert_type(video[0:64:4].indices, np.ndarray)
        assert_type(video.at(times), Batch)
        assert_type(video.sample(16, height=5), Batch)
        assert_type(video.get([0, 4], crop=(0, 0, 4, 4), flip="horizontal"), Batch)
        assert_type(next(video.batches(8, start=2, fps=5)), Batch)
    assert_type(next(cudascale.read(b"", batch=8, track=1, deinterlace="frame")), Batch)
    assert_type(next(cudascale.read_clips([(path, [0]), (file, slice(4), {"flip": "vertical"})], width=5)), Batch)
    assert_type(next(cudascale.read_clips([(path, lambda video: [len(video) - 1])])), Batch)
    assert_type(next(cudascale.read_clips([(path, [0])], on_error="yield")), Batch | cudascale.Error)


def mistakes_in_reading_are_rejected(path: Path, video: cudascale.VideoReader) -> None:
    cudascale.open(path, widht=5)  # type: ignore  # pyright: ignore
    cudascale.open(path, framework="jax")  # type: ignore  # pyright: ignore
    cudascale.open(path, source_tags={"matirx": "bt601"})  # type: ignore  # pyright: ignore
    cudascale.open(5)  # type: ignore  # pyright: ignore
    cudascale.probe(5)  # type: ignore  # pyright: ignore
    cudascale.read(path, widht=5)  # type: ignore  # pyright: ignore
    cudascale.read_clips([(path, [0])], widht=5)  # type: ignore  # pyright: ignore
    cudascale.read_clips([(path, [0])], on_error="skip")  # type: ignore  # pyright: ignore
    cudascale.read_clips([path])  # type: ignore  # pyright: ignore
    video[1.5]  # type: ignore  # pyright: ignore
    video.get([0], track=1)  # type: ignore  # pyright: ignore
    video.sample(4, fit="cover")  # type: ignore  # pyright: ignore
    video.batches(8, strat=2)  # type: ignore  # pyright: ignore


def the_writer_has_types(image: NDArray[np.uint8], times: NDArray[np.float64]) -> None:
    with cudascale.Writer("out.mp4", like="in.mov", size="720p", layout="nchw", crf=18, drop="subtitles") as out:
        assert_type(out, cudascale.Writer)
        out.write(image, times)
        out.write([image, image], [0.5, 1], layout="hwc")
        out.write(image, times="1")  # type: ignore  # pyright: ignore
    assert_type(out.report, Report | None)
    cudascale.Writer("out.mp4", fps=Fraction(30000, 1001), codec="hevc", overwrite=True)
    cudascale.Writer("out.mp4", like=cudascale.open("in.mov"))
    cudascale.Writer("out.mp4", fps=25, crff=18)  # type: ignore  # pyright: ignore
    cudascale.Writer("out.mp4", fps=25, layout="whc")  # type: ignore  # pyright: ignore
    cudascale.Writer("out.mp4", fps=25, deinterlace="off")  # type: ignore  # pyright: ignore
    cudascale.Writer("out.mp4", like=25)  # type: ignore  # pyright: ignore


def file_calls_have_types() -> None:
    assert_type(scale_file("a.mov", "b.mp4", size="720p", fit="crop", filter="lanczos", crf=23, drop=["audio"]), Report)
    assert_type(scale_file("a.mov", "b.mp4", codec="h264_nvenc", encoder_options={"g": 50}, bitrate="2M"), Report)
    assert_type(scale_files(["a.mov"], "out/", size=["720p"], deinterlace="off", skip_existing=True), list[Report])
    scale_file("a.mov", "b.mp4", widht=5)  # type: ignore  # pyright: ignore
    scale_file("a.mov", "b.mp4", filter="lanczoz")  # type: ignore  # pyright: ignore
    scale_file("a.mov", "b.mp4", crf="23")  # type: ignore  # pyright: ignore
    scale_files("in", "out", deinterlace="yes")  # type: ignore  # pyright: ignore
    scale_files("in", "out", drop=["sound"])  # type: ignore  # pyright: ignore
