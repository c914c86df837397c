"""Evaluating and displaying the demo's models on synthetic images, whose ground-truth translation is known."""
