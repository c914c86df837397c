"""Evaluation of trained models. Each score is reported with the score of copying the input, as a baseline."""
