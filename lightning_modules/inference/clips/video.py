"""Translating a video through PyAV, one batch of frames at a time."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from datamodules.utils.errors import MissingCodecError, UnusableImage
from datamodules.utils.extras import get_install_command
from lightning_modules.inference.clips.animation import FrameTranslator
from lightning_modules.inference.formats.reading import warn_about_bit_depth

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer, OutputContainer

log = logging.getLogger(__name__)


class Encoding(NamedTuple):
    """FFmpeg's names of a container format and a video encoder, and the encoder's options."""

    container: str
    codec: str
    options: dict[str, str]


H264_OPTIONS = {"crf": "18", "preset": "veryfast"}
ENCODING_BY_SUFFIX = {
    ".mp4": Encoding("mp4", "libx264", H264_OPTIONS),
    ".mov": Encoding("mov", "libx264", H264_OPTIONS),
    ".mkv": Encoding("matroska", "libx264", H264_OPTIONS),
    ".webm": Encoding("webm", "libvpx-vp9", {"crf": "24", "b": "0", "cpu-used": "5"}),
}
# An output has its input's container where possible, so that the audio can be copied.
OUTPUT_SUFFIX_BY_SUFFIX = {suffix: suffix for suffix in ENCODING_BY_SUFFIX} | {".m4v": ".mp4", ".avi": ".mkv"}
# An allowlist, because FFmpeg detects the format by content, and its playlist formats open other files and URLs.
DEMUXER_OPTIONS = {"format_whitelist": "mov,matroska,avi"}
BT709 = 1  # AVCOL_SPC_BT709
LIMITED_RANGE = 1  # AVCOL_RANGE_MPEG


def get_video_suffix(path: Path) -> str | None:
    """Return the extension of the output for the video at `path`, or None if its extension is not a video's."""
    return OUTPUT_SUFFIX_BY_SUFFIX.get(path.suffix.lower())


def read_video_comment(path: Path) -> str:
    """Return the comment in a video's metadata, or "" if it has none or cannot be read."""
    with suppress(UnusableImage), _open_video(path) as source:
        return {key.lower(): value for key, value in source.metadata.items()}.get("comment", "")
    return ""


def translate_video(path: Path, stream: BinaryIO, suffix: str, translate: FrameTranslator, comment: str) -> None:
    """Write the translated frames with their original timestamps, and copy the audio.

    Args:
        path: The video to read.
        stream: The open output file.
        suffix: A key of ENCODING_BY_SUFFIX.
        translate: Maps the input frames to the output frames.
        comment: Stored in the file's metadata.

    Raises:
        MissingCodecError: If PyAV is not installed.
        UnusableImage: If the video cannot be decoded, or its audio does not fit the output's container.
    """
    encoding = ENCODING_BY_SUFFIX[suffix]
    with _open_video(path) as source:
        import av

        with av.open(stream, "w", encoding.container) as target:
            target.metadata["comment"] = comment
            _Transcoder(path, source, target, encoding).transcode_streams(translate)


@contextmanager
def _open_video(path: Path) -> Iterator["InputContainer"]:
    """Open a video, and report an error of FFmpeg inside the block as UnusableImage."""
    try:
        import av
    except ImportError as error:
        raise MissingCodecError(f"{path} is a video. To read it, run: {get_install_command('video')}") from error
    if not path.is_file():
        raise UnusableImage(f"{path} is not a regular file.")
    try:
        # The prefix keeps FFmpeg from taking the part of a name before a colon as a protocol.
        with av.open(f"file:{path}", container_options=DEMUXER_OPTIONS) as source:
            yield source
    except av.FFmpegError as error:
        raise UnusableImage(f"{path} cannot be translated as a video: {error.strerror}.") from error


class _Transcoder:
    """Passes the frames of one video stream through a function, and copies the audio streams."""

    def __init__(self, path: Path, source: "InputContainer", target: "OutputContainer", encoding: Encoding) -> None:
        self.path = path
        self.source = source
        self.target = target
        if not source.streams.video:
            raise UnusableImage(f"{path} has no video stream.")
        self.input_stream = source.streams.video[0]
        self.output_stream: VideoStream = target.add_stream(  # type: ignore[assignment]
            encoding.codec, self.input_stream.guessed_rate, encoding.options
        )
        self.audio_streams = {}
        for audio in source.streams.audio:
            try:
                self.audio_streams[audio.index] = target.add_stream_from_template(audio, opaque=True)
            except ValueError as error:
                raise UnusableImage(f"The audio of {path} cannot be copied: {error}.") from error
            self.audio_streams[audio.index].metadata.update(audio.metadata)
        if source.streams.subtitles:
            log.warning(f"{path} has subtitles, which are not copied.")
        self._audio_packets: deque[Packet[Any]] = deque()
        self._timings: deque[tuple[int, int]] = deque()  # the timestamp and duration of each frame in translation
        self._first_frame: VideoFrame | None = None

    def transcode_streams(self, translate: FrameTranslator) -> None:
        """Read the whole source, and write the whole target."""
        for index, image in enumerate(translate(self._read_frames(), self._estimate_frame_count())):
            frame = self._convert_to_frame(image)
            if index == 0:
                self._configure_encoder(frame)
            self.target.mux(self.output_stream.encode(frame))
            self._write_audio()
        if not self._first_frame:
            raise UnusableImage(f"{self.path} has no frames.")
        self.target.mux(self.output_stream.encode())
        self._write_audio()

    def _estimate_frame_count(self) -> int | None:
        seconds = (self.source.duration or 0) / 1e6
        return self.input_stream.frames or round(seconds * (self.input_stream.guessed_rate or 0)) or None

    def _read_frames(self) -> Iterator[Image.Image]:
        """Yield upright frames, and queue their timings and the audio packets between them."""
        next_timestamp = 0
        min_timestamp = None
        for packet in self.source.demux(self.input_stream, *self.source.streams.audio):
            if packet.stream_index in self.audio_streams:
                if packet.size:  # an empty packet marks the end of a stream
                    self._audio_packets.append(packet)
                continue
            for frame in self.input_stream.decode(packet):
                if not self._first_frame:
                    self._first_frame = frame
                    self._warn_about_format(frame)
                # AVI has no presentation timestamps, so those that FFmpeg reports may be missing or out of order.
                is_ordered = frame.pts is not None and (min_timestamp is None or frame.pts >= min_timestamp)
                timestamp = frame.pts if is_ordered and self.source.format.name != "avi" else None
                if timestamp is None:
                    timestamp = frame.dts if frame.dts is not None and frame.dts > next_timestamp else next_timestamp
                min_timestamp = timestamp + 1
                next_timestamp = timestamp + max(1, frame.duration)
                self._timings.append((timestamp, frame.duration))
                yield self._convert_to_image(frame)

    def _warn_about_format(self, frame: "VideoFrame") -> None:
        warn_about_bit_depth(self.path, max(component.bits for component in frame.format.components))
        stream_tags = {key.lower() for key in self.input_stream.metadata}
        if "alpha_mode" in stream_tags or any(component.is_alpha for component in frame.format.components):
            log.warning(f"{self.path} has an alpha channel, which a video output does not keep.")

    def _convert_to_image(self, frame: "VideoFrame") -> Image.Image:
        first_frame = self._first_frame
        assert first_frame
        pixel_format = "gray" if first_frame.format.name.startswith("gray") else "rgb24"
        # A stream may change its resolution, but the encoder cannot.
        pixels = frame.to_ndarray(width=first_frame.width, height=first_frame.height, format=pixel_format)
        return Image.fromarray(np.rot90(pixels, round(first_frame.rotation / 90)))

    def _convert_to_frame(self, image: Image.Image) -> "VideoFrame":
        from av import VideoFrame

        # 4:2:0 chroma subsampling, which most decoders require, needs an even height and width.
        pixels = np.pad(np.asarray(image.convert("RGB")), [(0, image.height % 2), (0, image.width % 2), (0, 0)], "edge")
        frame = VideoFrame.from_ndarray(pixels, "rgb24").reformat(
            format="yuv420p", dst_colorspace="ITU709", dst_color_range=LIMITED_RANGE
        )
        frame.pts, frame.duration = self._timings.popleft()
        frame.time_base = self.input_stream.time_base
        return frame

    def _configure_encoder(self, frame: "VideoFrame") -> None:
        assert self._first_frame
        encoder = self.output_stream.cctx
        encoder.width = frame.width
        encoder.height = frame.height
        encoder.pix_fmt = frame.format.name
        encoder.time_base = self.input_stream.time_base
        encoder.colorspace = BT709
        encoder.color_range = LIMITED_RANGE
        encoder.color_primaries = self._first_frame.color_primaries
        encoder.color_trc = self._first_frame.color_trc
        if pixel_aspect := self.input_stream.sample_aspect_ratio:
            is_transposed = round(self._first_frame.rotation / 90) % 2
            encoder.sample_aspect_ratio = 1 / pixel_aspect if is_transposed else pixel_aspect

    def _write_audio(self) -> None:
        while self._audio_packets:
            packet = self._audio_packets.popleft()
            packet.stream = self.audio_streams[packet.stream_index]
            self.target.mux(packet)
