"""Execution modes: compilation, CUDA graphs and micro-batches."""
