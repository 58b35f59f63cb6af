"""Turning sample files, such as Windows programs, into rows of features.

`base` has the `Extractor` interface and its registry, and `pe` has the extractor for Windows
programs. The other modules work for any registered extractor:

- `files` finds the samples in a folder, and makes the row of one file.
- `pool` does that for many files, in child processes if that is quicker or safer.
- `inputs` reads a command's arguments, which can mix sample files, folders and tables.
- `chunks` splits the same arguments into tasks for a Dask cluster.
- `outputs` keeps a command from overwriting a sample or one of its own inputs.
"""
