"""Conversion between the images that users have and the 8-bit RGB images that a model takes."""
