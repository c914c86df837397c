"""Readers for the weights of the papers' reference implementations."""
