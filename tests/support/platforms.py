"""Marks for tests that need a certain platform."""

import os

import pytest

on_posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX files")
