"""Turning files into rows of features."""
