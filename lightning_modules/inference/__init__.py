"""Inference with a trained model: on images and videos, in a web page, or exported to ONNX."""

from lightning_modules.inference.clips.files import translate_clip
from lightning_modules.inference.translator import Translator

__all__ = ["Translator", "translate_clip"]
