"""The manifest, which has a row for each image, and the files that it is read from and written to."""
