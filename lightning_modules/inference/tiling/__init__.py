"""Translation at native resolution, in overlapping tiles that share their normalization statistics."""
