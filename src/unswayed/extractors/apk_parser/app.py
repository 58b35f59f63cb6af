"""Walking through an app or a bundle of split APKs, and collecting the features of every part.

The features are the union over all manifests and DEX files, so adding a part never removes one.
DEX files and archives are known by their content, because an app can load code from any member.
"""

import re
import zipfile
from enum import Enum

from unswayed.extractors.apk_parser import SUFFIXES
from unswayed.extractors.apk_parser.archive import ZIP_MAGIC, Archive
from unswayed.extractors.apk_parser.code_features import code_features
from unswayed.extractors.apk_parser.dex import DEX_MAGIC, DEX_MAGIC_BYTES
from unswayed.extractors.apk_parser.manifest_features import manifest_features
from unswayed.extractors.base import HEADER_BYTES, Buffer, Extraction, UnreadableError
from unswayed.extractors.containers.base import CONTAINERS
from unswayed.extractors.files import may_be_any
from unswayed.util.limits import (
    MAX_APP_DEPTH,
    MAX_APP_MEMBERS,
    MAX_APP_UNPACKED_BYTES,
    MAX_COMPRESSION_RATIO,
    MAX_DEX_BYTES,
    MAX_MANIFEST_BYTES,
    UNCHECKED_UNPACKED_BYTES,
    format_size,
)
from unswayed.util.text import quote

_MANIFEST = "AndroidManifest.xml"
_PLAY_BUNDLE_MANIFEST = f"base/manifest/{_MANIFEST}"
_MACOS_ATTRIBUTES = "__MACOSX/"  # Those of "a.apk" are kept in a member "__MACOSX/._a.apk".
_INSTALLED_DEX = re.compile(r"classes\d*\.dex")
# The index files of .xapk, .apkm and .apks bundles, and the names that are given to splits.
_BUNDLE_MARK = re.compile(
    r"manifest\.json|info\.json|toc\.pb|meta\.sai_v\d\.json|(base|split_.*|config\..*)\.apk"
)
# A binary manifest states its size in its first eight bytes. Below this size, one of them is 0.
_MAX_TEXT_MANIFEST_BYTES = 1 << 24


class _Role(Enum):
    APP = "an APK that Android installs"
    BUNDLE = "the APKs of one app"
    ASSET = "an archive inside an APK, or an app's expansion file"
    EXTRA = "any other archive in a bundle"


def is_app(data: Buffer) -> bool:
    """Return whether a file is an APK or a bundle, even a damaged one or one without a manifest."""
    if data[: len(ZIP_MAGIC)] != ZIP_MAGIC:
        return False
    try:
        archive = Archive(data)
        has_code = any(_INSTALLED_DEX.fullmatch(entry.orig_filename) for entry in archive.entries)
        return has_code or _is_play_bundle(archive) or _role_of(archive) is not None
    except UnreadableError:
        return data.find(_MANIFEST.encode(), 0) >= 0


def read_app(data: Buffer) -> Extraction:
    """Return the features of an APK or a bundle.

    Raises `UnreadableError` for a fault in anything that Android installs. A fault in any other
    member only keeps the app from being called benign.
    """
    if DEX_MAGIC.match(data[:DEX_MAGIC_BYTES]):
        raise UnreadableError(
            "it is a DEX file, which is an app's code without its manifest; scan the APK that it "
            "belongs to"
        )
    if data[: len(ZIP_MAGIC)] != ZIP_MAGIC:
        raise UnreadableError(
            "it does not start as a zip archive, as an app does; if it is an encrypted .apkm, "
            "scan the APKs that its installer unpacks"
        )
    archive = Archive(data)
    role = _role_of(archive)
    if role is None and _is_play_bundle(archive):
        raise UnreadableError(
            "it is an Android App Bundle, which Unswayed cannot read; convert it with `bundletool "
            "build-apks --bundle=app.aab --output=app.apks`, and scan the result"
        )
    if role is None:
        raise UnreadableError(f"it has no binary {_MANIFEST}, and is not a bundle of APKs")
    walk = _Walk(len(data))
    walk.read_archive(archive, role, ())
    return Extraction(
        features=sorted(walk.features),
        note=None if walk.has_code else "no DEX file, so the verdict rests on the manifest alone",
        unreadable_unless_flagged=walk.first_fault,
    )


def _role_of(archive: Archive) -> _Role | None:
    names = [entry.orig_filename for entry in archive.entries]
    if any(_is_binary_manifest(archive, entry) for entry in archive.entries):
        return _Role.APP
    if any(map(_BUNDLE_MARK.fullmatch, names)) and any(map(_is_named_apk, names)):
        return _Role.BUNDLE
    return None


def _is_play_bundle(archive: Archive) -> bool:
    return any(entry.orig_filename == _PLAY_BUNDLE_MANIFEST for entry in archive.entries)


def _is_named_apk(name: str) -> bool:
    return name.lower().endswith(".apk") and not name.startswith(_MACOS_ATTRIBUTES)


def _is_binary_manifest(archive: Archive, entry: zipfile.ZipInfo) -> bool:
    """Return whether a member is a manifest, other than the text of a library or a project."""
    if entry.orig_filename != _MANIFEST:
        return False
    try:
        head = archive.read(entry, 8)
    except UnreadableError:
        return True  # Reading it again will report the fault.
    return len(head) < 8 or b"\0" in head or entry.file_size >= _MAX_TEXT_MANIFEST_BYTES


def _is_installed(name: str, role: _Role) -> bool:
    if role is _Role.BUNDLE:
        return _is_named_apk(name)
    return role is _Role.APP and (name == _MANIFEST or bool(_INSTALLED_DEX.fullmatch(name)))


def _may_hold_apps(name: str, header: bytes) -> bool:
    """Return whether a member looks like any kind of container, or is named like an app."""
    is_named_app = name.lower().endswith(SUFFIXES) and not name.startswith(_MACOS_ATTRIBUTES)
    return is_named_app or may_be_any(CONTAINERS, name, header)


class _MemberError(UnreadableError):
    """A fault whose message already names the member."""


class _Walk:
    """Collects the features of one file, within the limits on what is unpacked from it."""

    def __init__(self, file_size: int) -> None:
        self.features: set[str] = set()
        self.has_code = False
        self.first_fault: str | None = None
        """The first fault in a member that Android does not install."""
        by_ratio = max(UNCHECKED_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * file_size)
        self._max_unpacked = min(MAX_APP_UNPACKED_BYTES, by_ratio)
        self._n_unpacked = 0
        self._n_members = 0

    def read_archive(self, archive: Archive, role: _Role, path: tuple[str, ...]) -> None:
        """Read every member. `path` holds the names of the archives around this one."""
        self._n_members += len(archive.entries)
        if self._n_members > MAX_APP_MEMBERS:
            raise UnreadableError(f"the app has over {MAX_APP_MEMBERS:,} members, the limit")
        # What Android installs comes first, so that other members cannot use up its allowance.
        entries = sorted(archive.entries, key=lambda e: not _is_installed(e.orig_filename, role))
        for entry in entries:
            member_path = (*path, entry.orig_filename)
            try:
                self._read_member(archive, entry, role, member_path)
            except UnreadableError as error:
                fault = str(error)
                if not isinstance(error, _MemberError):
                    fault = f"its member {quote('!'.join(member_path))} cannot be read: {fault}"
                if _is_installed(entry.orig_filename, role):
                    raise _MemberError(fault) from error
                self.first_fault = self.first_fault or fault

    def _read_member(
        self, archive: Archive, entry: zipfile.ZipInfo, role: _Role, path: tuple[str, ...]
    ) -> None:
        name = entry.orig_filename
        if entry in archive.marked_as_encrypted:
            self._check_not_encrypted(archive, entry)
        # Whoever unpacks a bundle sees these members, whereas only an app opens its own assets.
        is_exposed = role in (_Role.BUNDLE, _Role.EXTRA) and not name.lower().endswith(".obb")
        head = archive.read(entry, HEADER_BYTES if is_exposed else DEX_MAGIC_BYTES)
        is_split = role is _Role.BUNDLE and _is_named_apk(name)
        if _is_binary_manifest(archive, entry):
            self.features |= manifest_features(self._unpack(archive, entry, MAX_MANIFEST_BYTES))
        elif is_split or head.startswith(ZIP_MAGIC):
            if len(path) >= MAX_APP_DEPTH:
                raise UnreadableError(
                    f"it is an archive at depth {MAX_APP_DEPTH + 1}, past the limit"
                )
            inner = Archive(self._unpack(archive, entry, MAX_APP_UNPACKED_BYTES))
            if is_split and _role_of(inner) is not _Role.APP:
                raise UnreadableError(f"it has no binary {_MANIFEST}")
            is_extra = is_exposed and _role_of(inner) is not _Role.APP
            other_role = _Role.EXTRA if is_extra else _Role.ASSET
            self.read_archive(inner, _Role.APP if is_split else other_role, path)
        elif DEX_MAGIC.match(head) or name.endswith(".dex"):
            self.features |= code_features(self._unpack(archive, entry, MAX_DEX_BYTES))
            self.has_code = True
        if is_exposed and not head.startswith(ZIP_MAGIC) and _may_hold_apps(name, head):
            raise UnreadableError(
                "it may hold another app, in a form that is not opened inside a bundle; unpack "
                "the bundle, and scan its files"
            )

    def _check_not_encrypted(self, archive: Archive, entry: zipfile.ZipInfo) -> None:
        try:
            self._unpack(archive, entry, MAX_APP_UNPACKED_BYTES)
        except UnreadableError as error:
            raise UnreadableError("it is marked as encrypted") from error

    def _unpack(self, archive: Archive, entry: zipfile.ZipInfo, max_bytes: int) -> bytes:
        if entry.file_size > max_bytes:
            raise UnreadableError(f"it has over {format_size(max_bytes)}, the limit")
        if self._n_unpacked + entry.file_size > self._max_unpacked:
            limit = format_size(self._max_unpacked)
            raise UnreadableError(f"the app unpacks to over {limit}, the limit for its size")
        self._n_unpacked += entry.file_size
        return archive.read(entry)
