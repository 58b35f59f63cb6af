"""Fuzz a table reader, an extractor, the threat parser or a model loader. This is not run in CI.

pip install atheris
python fuzz/run.py TARGET [libFuzzer's options, such as -max_total_time=60]

Any exception other than UnswayedError stops the run, and its input is saved as crash-*. To replay
such an input, give its path after the target.
"""

import bz2
import gzip
import io
import lzma
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import atheris

with atheris.instrument_imports(include=["unswayed", "email", "openpyxl", "tomllib"]):
    from unswayed import Threat, UnswayedError, read_table
    from unswayed.adapters.dispatch import ModelOptions, adapt
    from unswayed.adapters.model_files import load_foreign_model
    from unswayed.data.formats.base import FORMATS
    from unswayed.data.options import ReadOptions
    from unswayed.data.rows import Row
    from unswayed.data.table import table_from_names
    from unswayed.extractors.apk_parser import app, code_features, manifest_features
    from unswayed.extractors.authenticode.trust_file import read_trusted_signers
    from unswayed.extractors.base import EXTRACTORS, UnreadableError
    from unswayed.extractors.containers.base import CONTAINERS
    from unswayed.extractors.files import SampleFile
    from unswayed.extractors.mail_parser import features  # noqa: F401
    from unswayed.extractors.reader import SampleReader
    from unswayed.extractors.signers import with_signers
    from unswayed.modelfile import read_model
    from unswayed.report.info import info_text
    from unswayed.workflows.convert import convert
    from unswayed.workflows.export import export
    from unswayed.workflows.info import read_info
    from unswayed.workflows.scan import scan

    # Importing these here, and not on first use, lets atheris instrument them.
    list(CONTAINERS)
    list(EXTRACTORS)
    list(FORMATS)

ROOT = Path(__file__).parents[1]
MODELS = sorted((ROOT / "tests/released/models").glob("6-*"))
ROWS = """\
{"id": "a", "label": 1, "time": "2024-01-02", "features": ["k.dll:OpenA", "@perm"]}
{"sha256": "b", "label": -1, "appeared": "2018-01", "imports": {"WS2_32.dll": ["ordinal23"]}}
{"id": "c", "Label": "benign", "features": ["k.dll:Send"]}
"""
MEMBER_SEPARATOR = b"\n--member--\n"
ZIP_SUFFIXES = ("npz", "xlsx", "unswayed")


class Target(NamedTuple):
    """One kind of file to fuzz."""

    suffix: str
    use: Callable[[Path], object]
    """Does to a file what Unswayed would."""
    seed_files: Callable[[Path], Iterable[Path]]
    """Returns the valid files to start from. It may create them in the folder that it is given."""


def unzipped(path):
    """Join the members of a zip file, so that they are mutated and not the archive itself.

    Otherwise the archive's checksums would reject nearly every mutation.
    """
    with zipfile.ZipFile(path) as archive:
        members = (name.encode() + b"\n" + archive.read(name) for name in archive.namelist())
        return MEMBER_SEPARATOR.join(members)


def zipped(data):
    """Undo `unzipped`, for any bytes."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for member in data.split(MEMBER_SEPARATOR):
            name, _, content = member.partition(b"\n")
            archive.writestr(name.decode(errors="replace").strip("\0") or "x", content)
    return stream.getvalue()


def seed_tables(suffix, folder):
    path = folder / f"input.{suffix}"
    convert([folder / "rows.jsonl"], path, ReadOptions())
    return [path]


def seed_onnx_models(folder):
    for model in MODELS:
        path = folder / f"{model.stem}.onnx"
        with suppress(UnswayedError):  # Not every model can be exported.
            export(model, path)
            yield path


def seed_programs(folder):
    sys.path.append(str(ROOT / "tests"))
    from support.pe_fixture import build_pe

    imports = [("a.dll", ["Sleep", 17])]
    for bits in 32, 64:
        path = folder / str(bits)
        path.write_bytes(build_pe(imports, imports, bits=bits))
        yield path


def seed_signed_programs(folder):
    """Yield signed fixtures, and write their root to trusted.pem, which is the last seed."""
    sys.path.append(str(ROOT / "tests"))
    from support import signing
    from support.pe_fixture import build_pe

    root = signing.authority("Root")
    vendor = signing.identity("Vendor", signing.authority("Issuer", root))
    image = build_pe([("a.dll", ["Sleep"])])
    nested = signing.attribute(signing.NESTED, signing.signature_of(image, vendor, "sha1"))

    def countersigned(value):
        info = signing.signer_info(vendor, value, "1.2.840.113549.1.7.1")
        return [signing.attribute(signing.COUNTERSIGNATURE, info)]

    def stamped(value):
        return [signing.time_stamp(root, value), nested]

    for number, unsigned in enumerate([None, countersigned, stamped]):
        path = folder / str(number)
        path.write_bytes(signing.sign(image, vendor, unsigned=unsigned))
        yield path
    (folder / "trusted.pem").write_text(f"{root.pem}{root.feature} # The root.")
    yield folder / "trusted.pem"


def seed_signer_lists(folder):
    *_, text = seed_signed_programs(folder)
    (folder / "root.cer").write_bytes(read_trusted_signers(text).certificates[0])
    return [text, folder / "root.cer"]


def seed_containers(folder):
    sys.path.append(str(ROOT / "tests"))
    from support.archives import tar_of, zip_of
    from support.pe_fixture import build_pe

    members = {"a.exe": build_pe([("a.dll", ["Sleep"])]), "b" * 120: b"text"}
    seeds = [zip_of(members, method) for method in (0, 8, 12, 14)]
    seeds += [tar_of(members, tar_format)[:5120] for tar_format in (1, 2)]
    seeds += [module.compress(seeds[-1]) for module in (gzip, bz2, lzma)]
    seeds.append(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(1016))
    for number, seed in enumerate(seeds):
        path = folder / str(number)
        path.write_bytes(seed)
        yield path


def seed_mail(folder):
    sys.path.append(str(ROOT / "tests"))
    from support.mail import example_messages, mbox_of

    messages = example_messages()
    for number, seed in enumerate([*messages, mbox_of(messages[:2])]):
        path = folder / str(number)
        path.write_bytes(seed)
        yield path


def seed_apps(part, folder):
    """Yield small apps, manifests or DEX files."""
    sys.path.append(str(ROOT / "tests"))
    from support import apk_fixture as build

    launcher = build.intent_filter(
        "android.intent.action.MAIN", category="android.intent.category.LAUNCHER"
    )
    activity = build.element("activity", "a.B", launcher, screenOrientation=1)
    root = build.manifest(build.permission("CAMERA"), components=[activity])
    code = {"methods": ["java/net/URL;->openStream"], "strings": ["http://a/é"], "ciphers": ["AES"]}
    apk = build.build_apk(root, ("assets/a", build.build_apk()), **code)
    seeds = {
        "app": [apk, build.build_zip([("info.json", "{}"), ("base.apk", apk)], zipfile.ZIP_STORED)],
        "manifest": [build.build_manifest(root, utf8=utf8) for utf8 in (False, True)],
        "dex": [build.build_dex(**code), build.build_dex_container(code, code)],
    }
    for number, seed in enumerate(seeds[part]):
        path = folder / str(number)
        path.write_bytes(seed)
        yield path


def use_app_parser(parse, path):
    with suppress(UnreadableError):
        "".join(parse(path.read_bytes())).encode()  # A lone surrogate could not be written out.


def use_threat(path):
    threat = Threat.load(path)
    threat.describe()
    threat.allows(["k.dll:OpenA"], ["x:OpenW", "@perm"])


def use_model(path):
    info_text(read_info(path))
    list(scan(read_model(path), [path.with_name("rows.jsonl")], ReadOptions(), True, 1, None))


def use_onnx_model(path):
    if (model := load_foreign_model(path)) is not None:
        rows = table_from_names([["k.dll:OpenA", "@perm"]])
        adapt(model, rows, None, Threat.load("add"), ModelOptions())


def use_signed_program(path):
    trusted = read_trusted_signers(path.with_name("trusted.pem"))
    use_sample(path, with_signers(SampleReader(), as_features=True, trusted=trusted))


def use_sample(path, reader=None):
    for row in (reader or SampleReader()).read(SampleFile.from_path(path)):
        if isinstance(row, Row):
            assert (row.features is None) == bool(row.unreadable)
            assert "the parser failed" not in (row.unreadable or "")


TARGETS = {
    **{
        suffix: Target(suffix, read_table, partial(seed_tables, suffix))
        for suffix in ("csv", "csv.gz", "svm", "parquet", "npz", "xlsx")
    },
    "jsonl": Target("jsonl", read_table, lambda folder: [folder / "rows.jsonl"]),
    "program": Target("exe", use_sample, seed_programs),
    "signature": Target("exe", use_signed_program, seed_signed_programs),
    "signers": Target("pem", read_trusted_signers, seed_signer_lists),
    "container": Target("zip", use_sample, seed_containers),
    "mail": Target("eml", use_sample, seed_mail),
    # An app's checksums keep most changes from reaching its manifest and its code.
    **{
        part: Target("apk", partial(use_app_parser, parse), partial(seed_apps, part))
        for part, parse in (
            ("app", lambda data: app.read_app(data).features if app.is_app(data) else ()),
            ("manifest", manifest_features.manifest_features),
            ("dex", code_features.code_features),
        )
    },
    "threat": Target("toml", use_threat, lambda _: ROOT.glob("examples/*.toml")),
    "model": Target("unswayed", use_model, lambda _: MODELS),
    # Unlike "model", this mutates the zip file's own bytes.
    "archive": Target("zip", use_model, lambda _: MODELS[:1]),
    "onnx": Target("onnx", use_onnx_model, seed_onnx_models),
}


def main(folder, target, options):
    """Fuzz one target in a scratch folder. `options` are passed on to libFuzzer."""
    is_zip = target.suffix in ZIP_SUFFIXES
    (folder / "rows.jsonl").write_text(ROWS)
    corpus = folder / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(target.seed_files(folder)):
        (corpus / str(number)).write_bytes(unzipped(seed) if is_zip else seed.read_bytes())

    def test_one_input(data):
        path = folder / f"input.{target.suffix}"
        path.write_bytes(zipped(data) if is_zip else data)
        with suppress(UnswayedError):
            target.use(path)

    arguments = [sys.argv[0], "-timeout=20", *options]
    if all(option.startswith("-") for option in options):  # There is no input to replay.
        arguments.append(str(corpus))
    atheris.Setup(arguments, test_one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nThe targets are {', '.join(TARGETS)}.")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), TARGETS[sys.argv[1]], sys.argv[2:])
