"""The features of a DEX file: restricted APIs, their permissions, suspicious calls and URLs.

Drebin searched the text of the disassembled code, so a URL is spelt as a disassembler quotes it.
Such a search would also find a call in a URL or in a component's name, on which no certificate may
rest. So calls are looked up in the tables of methods and classes instead.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from unswayed.extractors.apk_parser.dex import Dex, read_dex
from unswayed.extractors.apk_parser.restricted_apis import RESTRICTED_APIS
from unswayed.extractors.base import UnreadableError

# What each suspicious call stands for. A pattern is the name of a class, or the start of a method's
# name after its class and ";->". The class "*" is any, since a method may be inherited.
_PATTERNS_OF_CALL = {
    "Execution of external commands": ["java/lang/Runtime;->exec"],
    "Execution of native code": ["android/os/Exec"],
    "HttpPost": ["org/apache/http/client/methods/HttpPost"],
    "Obfuscation(Base64)": [
        "android/util/Base64",
        "java/util/Base64",
        "org/apache/commons/codec/binary/Base64",
        "*;->decodeBase64",
        "*;->encodeBase64",
    ],
    "Read/Write External Storage": ["*;->getExternalStorageDirectory"],
    "execHttpRequest": ["*;->execHttpRequest"],
    "getDeviceId": ["*;->getDeviceId"],
    "getPackageInfo": ["*;->getPackageInfo"],
    "getSimCountryIso": ["*;->getSimCountryIso"],
    "getSubscriberId": ["*;->getSubscriberId"],
    "getSystemService": ["*;->getSystemService"],
    "getWifiState": ["*;->getWifiState"],
    "printStackTrace": ["java/io/IOException;->printStackTrace"],
    "readSMS": ["android/telephony/SmsMessage;->getMessageBody"],
    "sendSMS": ["*;->sendTextMessage"],
    "setWifiDisabled": ["*;->setWifiDisabled"],
    "setWifiEnabled": ["*;->setWifiEnabled"],
}
_SU_CALL = "system/bin/su"
SUSPICIOUS_CALLS = frozenset([*_PATTERNS_OF_CALL, _SU_CALL])
# Drebin's search for a class also found those whose names start with its name. These are the
# endings of Android's own. Any other such class could be one of the app's components.
_LONGER_CLASS_NAMES = {
    "android/media/AudioRecord": "$Builder $OnRecordPositionUpdateListener ingConfiguration",
    "android/util/Base64": "DataException InputStream OutputStream",
    "android/webkit/WebView": "$FindListener $HitTestResult $PictureListener $WebViewTransport "
    "Client Database Fragment",
    "java/net/DatagramSocket": "Impl ImplFactory",
    "java/net/Socket": "Address Exception Impl ImplFactory Option Options Permission "
    "TimeoutException",
    "java/util/Base64": "$Decoder $Encoder",
}
CIPHER_NAME = re.compile(
    r"(AES|ARC4|Blowfish|DES|DESede|PBEWith[\w-]+|RC2|RC4|RSA)(/[\w-]+/[\w-]+)?",
    re.ASCII | re.IGNORECASE,
)
"""The algorithms that `call::Cipher(...)` may name, each with an optional mode and padding."""

_GET_CIPHER = b"Ljavax/crypto/Cipher;", b"getInstance"
_SU_PATH = b"/system/bin/su"
# In a class's name, another character than these would come before the path.
_SU_COMMAND = re.compile(rb"""(?:^|["'`=:;,|&(>])""" + _SU_PATH)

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
    references = _References(files)

    features = {
        f"call::{call}"
        for call, patterns in _PATTERNS_OF_CALL.items()
        if any(map(references.has, patterns))
    }
    for api in filter(references.has, RESTRICTED_APIS):
        features.add(f"api_call::{api}")
        if permission := RESTRICTED_APIS[api]:
            features.add(f"real_permission::{permission}")
    features.update(f"call::Cipher({name})" for name in _ciphers(files))
    for string in strings:
        if b"://" in string:
            features.update(f"url::{address}" for address in _addresses(string))
        if _SU_PATH in string and _names_su(string):
            features.add(f"call::{_SU_CALL}")
    return features


class _References:
    """The classes and methods that some DEX files refer to."""

    def __init__(self, files: list[Dex]) -> None:
        types = {name for dex in files for name in dex.types}
        self._types = {name.lstrip(b"[") for name in types}  # An array refers to its items' class.
        self._methods_by_type = defaultdict(set)
        for dex in files:
            for owner, name in dex.methods:
                self._methods_by_type[owner].add(name)
        self._all_methods = set().union(*self._methods_by_type.values())

    def has(self, pattern: str) -> bool:
        owner, _, method = pattern.partition(";->")
        if not method:
            endings = "", *_LONGER_CLASS_NAMES.get(owner, "").split()
            return any(_descriptor(owner + ending) in self._types for ending in endings)
        names = self._all_methods if owner == "*" else self._methods_by_type[_descriptor(owner)]
        start = method.encode()
        return any(name.startswith(start) for name in names)


def _descriptor(class_name: str) -> bytes:
    return f"L{class_name};".encode()


def _names_su(string: bytes) -> bool:
    """Return whether a string has the path of `su`, other than in a URL or a class's name."""
    return any(_SU_COMMAND.search(word) for word in string.split() if b"://" not in word)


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
