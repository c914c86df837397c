"""Synthetic faces and creatures, whose ground-truth translations are known."""
