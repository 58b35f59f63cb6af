"""Turning sample files, such as Windows programs, apps and mail, into rows of features.

`base` has the `Extractor` interface and its registry, and each kind of file has a module of its
own, such as `pe`. `containers` is the same for archives and mailboxes. The other modules work for
any registered extractor and container:

- `files` finds the files in a folder, and opens them.
- `kinds` decides which kinds of file a model may judge.
- `identification` decides whether a file is a sample, a container, or both.
- `reader` makes the rows of one file and of its members, within the limits of `unpacking`.
- `pool` does that for many files, in child processes if that is quicker or safer.
- `inputs` reads a command's arguments, which can mix sample files, folders and tables.
- `chunks` splits the same arguments into tasks for a Dask cluster.
- `outputs` keeps a command from overwriting a sample or one of its own inputs.
"""
