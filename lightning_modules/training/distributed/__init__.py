"""Collectives, step synchronization and launchers."""
