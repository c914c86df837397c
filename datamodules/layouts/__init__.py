"""Detecting a data set's layout on disk. Each layout is a function that yields a manifest."""
