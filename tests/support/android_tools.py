"""What Android's own `aapt` and `dexdump` find in an app, to compare with our reader."""

import re
import subprocess
import tempfile
import zipfile
from pathlib import Path

from unswayed.extractors.apk_parser.app import read_app
from unswayed.extractors.apk_parser.dex import read_dex
from unswayed.extractors.apk_parser.restricted_apis import RESTRICTED_APIS

KIND_OF_TAG = {
    "activity": "activity",
    "activity-alias": "activity",
    "service": "service_receiver",
    "receiver": "service_receiver",
    "provider": "provider",
    "action": "intent",
    "category": "intent",
}
# Today's aapt infers other hardware than the one that Drebin was made with.
NEWLY_IMPLIED = {"feature::android.hardware.faketouch"}
FORMERLY_IMPLIED = {
    f"feature::android.hardware.{name}"
    for name in ("touchscreen", "camera.autofocus", "location.gps", "location.network")
}
FOR_NAME = b"Ljava/lang/Class;", b"forName"


def output_of(*call):
    # `aapt dump badging` fails at its very end if it cannot find an app's icon.
    return subprocess.run(call, capture_output=True).stdout.decode("latin-1")


def of_kind(features, *kinds):
    return {name for name in features if name.partition("::")[0] in kinds}


def comparisons(path):
    """Return named pairs of sets that should be equal: what we read, and what the tools print.

    The tools do not look into the APKs among an app's assets, so they are run on those too.
    """
    features = set(read_app(path.read_bytes()).features)
    pairs = {}
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        inner = [archive.extract(n, folder) for n in archive.namelist() if n.endswith(".apk")]
        for app in path, *map(Path, inner):
            found = manifest_comparisons(app, features) | code_comparisons(app, features)
            for topic, sides in found.items():
                for total, side in zip(pairs.setdefault(topic, (set(), set())), sides, strict=True):
                    total |= side
    return pairs


def manifest_comparisons(path, features):
    tree = output_of("aapt", "dump", "xmltree", path, "AndroidManifest.xml")
    named = set()
    for element in re.split(r"\n *E: ", tree):
        name = re.search(r'A: android:name\(0x01010003\)="(.*?)"', element)
        if kind := KIND_OF_TAG.get(element.split()[0]):
            named.add(f"{kind}::{name[1]}")
    named.update(f"provider::{text}" for text in re.findall(r'\(Raw: "(.*provider.*)"\)', tree))

    badging = output_of("aapt", "dump", "badging", path)
    launchers = re.findall(r"^launchable-activity: name='.*?(\.\w+)'", badging, re.M)
    named.update(f"activity::{name}" for name in launchers)
    hardware = re.findall(r"uses-feature(?:-not-required|-sdk-23)?: name='(.*?)'", badging)
    listed = output_of("aapt", "dump", "permissions", path)
    permissions = re.findall(r"^uses-permission(?:-sdk-23)?: name='(.*?)'", listed, re.M)
    return {
        "permissions": (of_kind(features, "permission"), {f"permission::{p}" for p in permissions}),
        "components and intents": (of_kind(features, *KIND_OF_TAG.values()), named),
        "hardware": (
            of_kind(features, "feature") - NEWLY_IMPLIED | FORMERLY_IMPLIED,
            {f"feature::{name}" for name in hardware} - NEWLY_IMPLIED | FORMERLY_IMPLIED,
        ),
    }


def code_comparisons(path, features):
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if re.fullmatch(r"classes\d*\.dex", name)]
        files = [dex for name in names for dex in read_dex(archive.read(name))]
    text = output_of("dexdump", "-d", "-f", path)

    sizes = re.findall(r"string_ids_size +: (\d+)\n(?:.*\n)*?method_ids_size +: (\d+)", text)
    methods = {(owner.decode(), name.decode()) for dex in files for owner, name in dex.methods}
    called = set(re.findall(r"\}, (\[*L[!-~]+?;)\.([\w$<>-]+):\(", text))
    calls = "\n".join(f"{owner};->{name}".replace(";;", ";") for owner, name in called)
    # A table also holds the strings that are never loaded, such as the names of methods.
    strings = {string.decode("latin-1") for dex in files for string in dex.strings}
    loaded = set(re.findall(r'const-string(?:/jumbo)? v\d+, "(.*)" // string@', text))
    urls = {f"url::{each}" for each in loaded if re.fullmatch(r"https?://[\w./-]+", each, re.A)}
    for_name = r'"(.*)" // string@\w+\n.*invoke-static \{v\d+\}, Ljava/lang/Class;\.forName:'
    return {
        "table sizes": (
            {(str(len(dex.strings)), str(len(dex.methods))) for dex in files},
            set(sizes),
        ),
        "called methods": (methods & called, called),
        "loaded strings": (strings & loaded, loaded),
        "URLs": (features & urls, urls),
        "restricted methods": (
            {name for name in of_kind(features, "api_call") if "->" in name},
            {f"api_call::{api}" for api in RESTRICTED_APIS if "->" in api and f"L{api}" in calls},
        ),
        # None of these apps asks for a cipher, so another static method stands in.
        "constant arguments": (
            {each.decode() for dex in files for each in dex.constant_arguments(FOR_NAME)},
            set(re.findall(for_name, text)),
        ),
    }
