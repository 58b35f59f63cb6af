"""The features of a DEX file: restricted APIs, their permissions, suspicious calls and URLs.

Drebin searched the text of the disassembled code. So a name also matches any longer one that starts
with it, and a URL is spelt as a disassembler quotes it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from unswayed.extractors.apk_parser.dex import Dex, read_dex
from unswayed.extractors.apk_parser.restricted_apis import RESTRICTED_APIS
from unswayed.extractors.base import UnreadableError

# For each suspicious call, the method that it stands for, or a part of any name or string.
SUSPICIOUS_CALLS = {
    "Execution of external commands": "java/lang/Runtime;->exec",
    "Execution of native code": "android/os/Exec",
    "HttpPost": "Lorg/apache/http/client/methods/HttpPost",
    "Obfuscation(Base64)": "Base64",
    "Read/Write External Storage": "getExternalStorageDirectory",
    "execHttpRequest": "execHttpRequest",
    "getDeviceId": "getDeviceId",
    "getPackageInfo": "getPackageInfo",
    "getSimCountryIso": "getSimCountryIso",
    "getSubscriberId": "getSubscriberId",
    "getSystemService": "getSystemService",
    "getWifiState": "getWifiState",
    "printStackTrace": "java/io/IOException;->printStackTrace",
    "readSMS": "android/telephony/SmsMessage;->getMessageBody",
    "sendSMS": "sendTextMessage",
    "setWifiDisabled": "setWifiDisabled",
    "setWifiEnabled": "setWifiEnabled",
    "system/bin/su": "system/bin/su",
}
CIPHER_NAME = re.compile(
    r"(AES|ARC4|Blowfish|DES|DESede|PBEWith[\w-]+|RC2|RC4|RSA)(/[\w-]+/[\w-]+)?",
    re.ASCII | re.IGNORECASE,
)
"""The algorithms that `call::Cipher(...)` may name, each with an optional mode and padding."""

_GET_CIPHER = b"Ljavax/crypto/Cipher;", b"getInstance"
_METHOD_SEPARATOR = ";->"
_PATTERNS = {*SUSPICIOUS_CALLS.values(), *RESTRICTED_APIS}

_URL = re.compile(r"https?://[!$-_a-z]+")
_HOST = re.compile(r"https?://([^/:?]*)")
_IP_ADDRESS = re.compile(r"\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3}")
_NEEDS_QUOTING = re.compile(r"""['"\\]|[^ -~]""")
_QUOTED = {"'": r"\'", '"': r"\"", "\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"}
_PERCENT_ESCAPES = str.maketrans({character: f"%{ord(character):X}" for character in "!';=@"})


def code_features(data: bytes) -> set[str]:
    """Return the features of a DEX file or container, or raise `UnreadableError`."""
    files = list(read_dex(data))
    tables = {id(dex.strings): dex.strings for dex in files}.values()  # A container may share one.
    strings = [string for table in tables for string in table]
    found = _patterns_found(b"\0".join(strings), (each for dex in files for each in dex.methods))

    features = {f"call::{call}" for call, pattern in SUSPICIOUS_CALLS.items() if pattern in found}
    for api in found.intersection(RESTRICTED_APIS):
        features.add(f"api_call::{api}")
        if permission := RESTRICTED_APIS[api]:
            features.add(f"real_permission::{permission}")
    features.update(f"call::Cipher({name})" for name in _ciphers(files))
    for string in strings:
        if b"://" in string:
            features.update(f"url::{address}" for address in _addresses(string))
    return features


def _patterns_found(text: bytes, methods: Iterable[tuple[bytes, bytes]]) -> set[str]:
    """Return the patterns that start a method's name, or else occur in the text of the strings."""
    names_by_class = defaultdict(set)
    for owner, name in methods:
        names_by_class[owner].add(name)

    def is_found(pattern: str) -> bool:
        owner, separator, start = pattern.encode().partition(_METHOD_SEPARATOR.encode())
        if not separator:
            return owner in text
        return any(name.startswith(start) for name in names_by_class[b"L" + owner + b";"])

    return set(filter(is_found, _PATTERNS))


def _ciphers(files: list[Dex]) -> list[str]:
    arguments = {argument for dex in files for argument in dex.constant_arguments(_GET_CIPHER)}
    return list(filter(CIPHER_NAME.fullmatch, (each.decode("latin-1") for each in arguments)))


def _addresses(string: bytes) -> Iterator[str]:
    """Yield each URL in a string and its host, and any IP address in a string that has a URL."""
    text = _NEEDS_QUOTING.sub(_quote, _decode(string))
    urls = [url.translate(_PERCENT_ESCAPES) for url in _URL.findall(text)]
    for url in urls:
        yield url
        yield from filter(None, _HOST.findall(url)[:1])
    if urls:
        yield from _IP_ADDRESS.findall(text)


def _decode(string: bytes) -> str:
    try:
        return string.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
    except UnicodeDecodeError as error:
        raise UnreadableError("one of its strings is not valid UTF-8") from error


def _quote(match: re.Match[str]) -> str:
    return _QUOTED.get(match[0]) or f"\\u{ord(match[0]):04x}"
