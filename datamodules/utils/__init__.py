"""Infrastructure that the data modules share: atomic writes, locks, hashes, options and errors."""
