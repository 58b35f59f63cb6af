"""Rows and tables, and the readers that make them from text files and Windows programs."""
