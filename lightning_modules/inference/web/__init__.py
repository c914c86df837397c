"""The web page that `serve` shows."""
