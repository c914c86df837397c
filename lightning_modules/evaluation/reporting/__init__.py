"""Reports, as tables, figures and files."""
