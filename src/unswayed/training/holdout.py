"""Former home of two functions, kept until the modules that import them are updated."""

from unswayed.training.preprocessing import labelled_rows
from unswayed.training.splits import split

__all__ = ["labelled_rows", "split"]
