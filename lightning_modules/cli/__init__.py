"""The command line: argument handling, help and error messages."""
