"""The entry point for `python -m unswayed`, which does the same as the `unswayed` command."""

from unswayed.cli import main

if __name__ == "__main__":
    main()
