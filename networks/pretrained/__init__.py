"""Frozen pretrained networks and their weight files."""
