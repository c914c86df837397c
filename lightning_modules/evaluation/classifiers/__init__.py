"""Classifiers that score translations. They are fitted on real images only."""
