"""An extractor that fails on request, for testing the processes that parse files."""

import os
import time

from unswayed.extractors.base import Extraction, Extractor

MAGIC = b"%FAULT "


class FaultyExtractor(Extractor):
    """Crashes, hangs, raises, dawdles or prints if the word after `MAGIC` says so."""

    name = "faulty"
    description = "files that upset their parser"

    def sniff(self, header):
        return header.startswith(MAGIC)

    def extract(self, data):
        match data[len(MAGIC) :]:
            case b"crash":
                os._exit(1)
            case b"hang":
                time.sleep(600)
            case b"raise":
                raise MemoryError
            case b"slow":
                time.sleep(0.1)
            case b"print":
                print("hello", flush=True)
        return Extraction(features=[])
