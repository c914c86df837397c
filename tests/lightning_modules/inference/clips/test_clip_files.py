"""Animations and videos, through `predict` and `translate_clip`."""

import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from portraits import draw_portrait
from real_faces import load_astronaut
from support import load_checkpoint

from datamodules.faces.landmarks import MT_FRAMING
from datamodules.utils.errors import UnusableImage
from lightning_modules import CycleGAN
from lightning_modules.errors import RunError
from lightning_modules.inference import Translator, translate_clip
from lightning_modules.inference.clips import animation

COLORS = [(200, 40, 40), (40, 200, 40), (40, 40, 200), (230, 230, 30), (20, 20, 20), (120, 60, 180)]
FRAME_RATE = Fraction(30000, 1001)


@pytest.fixture(scope="module")
def inverter():
    """A translator whose model returns the negative."""
    translator = Translator(CycleGAN(image_size=32, width=2, blocks=1, discriminator_width=2), resolution="native")
    translator.model.forward = lambda image, style, direction: -image
    return translator


@pytest.fixture
def face_translator(trained):
    checkpoint = load_checkpoint(trained("beautygan"))
    checkpoint["preprocessing"]["framing"] = MT_FRAMING
    torch.save(checkpoint, "faces.ckpt")
    return Translator("faces.ckpt")


@pytest.fixture
def predict(trained, cli):
    checkpoint = trained("stgan") / "checkpoints/last.ckpt"
    return lambda *options, code=0: cli("predict", f"--ckpt_path={checkpoint}", "--add=Bangs", *options, code=code)


def create_frames(size=(48, 32)):
    return [Image.new("RGB", size, color) for color in COLORS]


def write_video(path, images, codec="libx264", audio_codec=None, pixel_format="yuv420p", timestamps=None, rotation=0):
    with av.open(path, "w") as container:
        video = container.add_stream(codec, FRAME_RATE, width=images[0].width, height=images[0].height)
        video.cctx.pix_fmt = pixel_format
        if rotation:
            video.set_display_rotation(rotation)
        audio = audio_codec and container.add_stream(audio_codec, 48000, layout="mono")
        for timestamp, image in zip(timestamps or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_image(image)
            frame.pts = timestamp
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            samples = av.AudioFrame.from_ndarray(np.sin(np.arange(9600, dtype=np.float32) / 9)[None], "flt", "mono")
            samples.sample_rate = 48000
            samples.pts = 0
            container.mux([*audio.encode(samples), *audio.encode()])


def decode_video(path):
    with av.open(path) as container:
        frames = list(container.decode(video=0))
        return [frame.time for frame in frames], np.stack([frame.to_ndarray(format="rgb24") for frame in frames])


def decode_audio(path):
    with av.open(path) as container:
        return np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])


@pytest.mark.parametrize(
    ("source", "output", "codec", "audio_codec"),
    [
        ("in.mp4", "out.mp4", "libx264", "aac"),
        ("in.mov", "out.mov", "mpeg4", "pcm_s16le"),
        ("in.webm", "out.webm", "libvpx-vp9", "libopus"),
        ("in.avi", "out.mkv", "libx264", "pcm_s16le"),
    ],
)
def test_translate_clip_keeps_the_frame_rate_and_the_audio(source, output, codec, audio_codec, inverter):
    write_video(source, create_frames(), codec, audio_codec)
    translate_clip(inverter, source, output)
    times, frames = decode_video(output)
    np.testing.assert_allclose(np.diff(times), float(1 / FRAME_RATE), atol=1e-3)
    np.testing.assert_allclose(frames[:, 16, 24], 255 - np.array(COLORS), atol=8)
    assert np.array_equal(decode_audio(output), decode_audio(source))


def test_translate_clip_keeps_variable_timing_and_applies_the_rotation(inverter):
    frames = create_frames()
    for frame in frames:
        frame.paste("white", (0, 0, 16, 16))
    write_video("in.mp4", frames, timestamps=[0, 1, 2, 9, 10, 30], rotation=90)
    translate_clip(inverter, "in.mp4", "out.mp4")
    times, pixels = decode_video("out.mp4")
    assert times == decode_video("in.mp4")[0]
    assert pixels.shape == (6, 48, 32, 3)
    assert pixels[:, -8, 8].max() < 10, "a counterclockwise rotation moves the top left corner to the bottom left"


def test_translate_frames_reads_only_one_batch_ahead(inverter):
    frames = iter([Image.new("RGB", (16, 16))] * 1000)
    next(inverter.translate_frames(frames))
    assert 1000 - len(list(frames)) <= inverter.max_batch_size + 1


@pytest.mark.parametrize("loop", [{}, {"loop": 0}, {"loop": 2}])
def test_translate_clip_keeps_a_gifs_timing_loop_and_transparency(loop, inverter):
    frames = [Image.new("RGBA", (48, 32)) for _ in COLORS]
    for index, (frame, color) in enumerate(zip(frames, COLORS, strict=True)):
        frame.paste(color, (8 * index, 0, 8 * index + 8, 32))
    durations = [20, 40, 100, 20, 500, 30]
    frames[0].save("in.gif", save_all=True, append_images=frames[1:], duration=durations, disposal=2, **loop)
    translate_clip(inverter, "in.gif", "out.gif")
    with Image.open("out.gif") as result:
        assert result.info.get("loop") == loop.get("loop")
        for index, frame in enumerate(ImageSequence.Iterator(result)):
            assert frame.info["duration"] == durations[index]
            assert np.array_equal(frame.convert("RGBA").getchannel("A"), frames[index].getchannel("A"))
            assert frame.convert("RGB").getpixel((8 * index, 0)) == tuple(255 - np.array(COLORS[index]))
        assert result.n_frames == len(frames)


def test_predict_translates_images_animations_and_videos_in_one_directory(predict):
    Path("in").mkdir()
    first_frame, *other_frames = create_frames((47, 31))
    first_frame.save("in/still.jpg")
    first_frame.save("in/sticker.webp", save_all=True, append_images=other_frames, duration=70)
    first_frame.convert("L").save("in/gray.gif", save_all=True, append_images=[other_frames[0].convert("L")])
    write_video("in/[clip] 1.MP4", create_frames(), pixel_format="yuv420p10le")
    for _ in range(2):  # the second run must recognize the first one's outputs
        assert "1.MP4 has 10 bits per channel" in predict("--input=in", "--output=in/out")
        assert {path.name for path in Path("in/out").iterdir()} == {
            "still.png",
            "sticker.png",
            "gray.gif",
            "[clip] 1.mp4",
        }
    with Image.open("in/out/sticker.png") as sticker:
        assert (sticker.n_frames, sticker.info["duration"]) == (6, 70)
    assert not np.ptp(Image.open("in/out/gray.gif").convert("RGB"), axis=2).any()
    assert decode_video("in/out/[clip] 1.mp4")[1].shape == (6, 32, 32, 3)
    assert "only the first is used" in predict("--input=in/gray.gif", "--output=sweep", "--sweep=strip")


def test_predict_names_an_unusable_clip_and_writes_nothing(predict, monkeypatch):
    write_video("good.mp4", create_frames())
    Path("truncated.mp4").write_bytes(Path("good.mp4").read_bytes()[:300])
    Path("playlist.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    for name in ("truncated.mp4", "playlist.mp4"):
        assert f"{name} cannot be translated as a video" in predict(f"--input={name}", "--output=out", code=1)
    assert "not replaced" in predict("--input=good.mp4", "--output=.", code=1)
    assert "only to images" in predict("--input=good.mp4", "--output=out", "--grid=true", code=1)
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install 'av" in predict("--input=good.mp4", "--output=out", code=1)
    assert not list(Path("out").iterdir())


def test_translate_clip_rejects_invalid_options_and_an_oversized_png(inverter, monkeypatch):
    first_frame, *other_frames = create_frames()
    first_frame.save("in.webp", save_all=True, append_images=other_frames)
    with pytest.raises(RunError, match=r"must end in one of \.gif, \.png"):
        translate_clip(inverter, "in.webp", "out.mp4")
    write_video("in.mp4", [first_frame], audio_codec="aac")
    with pytest.raises(RunError, match="strength must be"):
        translate_clip(inverter, "in.mp4", "out.mp4", strength=-1)
    monkeypatch.setattr(animation, "MAX_PNG_MEGAPIXELS", 0.005)
    with pytest.raises(UnusableImage, match="over its 6 frames"):
        translate_clip(inverter, "in.webp", "out.png")


def test_translate_frames_passes_a_frame_without_a_face_through(face_translator, face_finder):
    wall = draw_portrait((96, 64))
    face = draw_portrait((96, 64), (48, 32, 20))
    first_output, second_output = face_translator.translate_frames([wall, face], reference=face)
    assert first_output.tobytes() == wall.tobytes()
    assert second_output == face_translator(face, reference=face)
    write_video("wall.mp4", [wall] * 2)
    with pytest.raises(UnusableImage, match=r"No face was found in any frame of wall\.mp4"):
        translate_clip(face_translator, "wall.mp4", "out.mp4", reference=face)
    assert not Path("out.mp4").exists()


def test_translate_frames_does_not_flicker_on_a_still_real_face(face_translator, real_face_finder):
    """The model draws a fixed pattern on the aligned face, so only the alignment can make the edit vary."""
    face_translator.model.forward = lambda source, _: source + 0.2 * (torch.arange(32) % 4 < 2)
    still = np.asarray(load_astronaut().crop((130, 20, 330, 220))) * 0.7 + 20
    frames = (still + np.random.default_rng(0).normal(0, 3, (8, *still.shape))).round().astype(np.uint8)
    tracked = np.stack(list(face_translator.translate_frames(frames, reference=frames[0])))
    untracked = face_translator(frames, reference=frames[0])
    assert np.ptp(tracked.astype(int) - frames, axis=0).max() <= 1
    assert np.ptp(untracked.astype(int) - frames, axis=0).max() > 5
