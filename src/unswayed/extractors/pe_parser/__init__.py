"""The parser behind `PeExtractor`.

It is a subpackage because it needs LIEF, and the registry imports every module of the parent.
"""
