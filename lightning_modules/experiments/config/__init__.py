"""Parsing config files, a checkpoint's options and overrides into a frozen RunConfig."""
