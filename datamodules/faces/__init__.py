"""Face detection, alignment and parsing masks."""
