"""Faster convolutions for fp32 inference on a CPU."""
