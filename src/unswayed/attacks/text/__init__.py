"""Attacks that append words to raw text. A text audit imports every module here."""
