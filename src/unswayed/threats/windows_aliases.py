"""The table of ordinals, for modules that do not import it from `naming` yet."""

from unswayed.threats.naming.windows_aliases import ordinals

__all__ = ["ordinals"]
