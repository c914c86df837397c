"""Metrics of images and of feature distributions."""
