"""This project's own models. Each solves a paper's task in fewer steps and with less data."""
