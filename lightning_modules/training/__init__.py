"""The training step that all models share, with its execution modes and its distributed parts."""
