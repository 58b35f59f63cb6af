"""The parser behind `PeExtractor`, which follows Microsoft's "PE Format" specification.

`headers` reads the start of a file. `image` uses that to read the rest by address, and `imports`
walks the import tables.
"""
