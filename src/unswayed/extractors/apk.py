"""The extractor for Android apps, whose features are spelt as in the Drebin data set."""

from collections.abc import Collection

from unswayed.extractors.apk_parser import SUFFIXES
from unswayed.extractors.base import EXTRACTORS, Buffer, Extraction, Extractor


class ApkExtractor(Extractor):
    """Reads an APK, or a bundle of split APKs, as one app. docs/android.md lists the features."""

    name = "apk"
    description = "Android apps"
    suffixes = SUFFIXES
    priority = 20
    preset = "android"

    def sniff(self, header: bytes) -> bool:
        """Return False, since an app starts as any zip archive does, such as a workbook."""
        return False

    def recognizes(self, data: Buffer) -> bool:
        if data[:2] != b"PK":  # Other files need not wait for the parser to be imported.
            return False
        from unswayed.extractors.apk_parser.app import is_app

        return is_app(data)

    def extract(self, data: Buffer) -> Extraction:
        from unswayed.extractors.apk_parser.app import read_app

        return read_app(data)

    def check_vocabulary(self, vocabulary: Collection[str], used: Collection[str]) -> str | None:
        from unswayed.extractors.apk_parser.vocabulary import misfit

        return misfit(used or vocabulary)

    def unreproduced(self, names: Collection[str]) -> dict[str, list[str]]:
        from unswayed.extractors.apk_parser.vocabulary import unreproduced

        return unreproduced(names)


EXTRACTORS.register(ApkExtractor())
