"""Translation of animations and videos."""
