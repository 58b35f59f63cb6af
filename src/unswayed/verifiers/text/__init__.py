"""Verifiers for words that are appended to raw text. A text audit imports every module here."""
