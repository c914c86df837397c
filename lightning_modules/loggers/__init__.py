"""The metrics.csv and W&B loggers."""
