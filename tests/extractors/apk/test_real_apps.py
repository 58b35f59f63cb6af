"""Tests of the app reader against Android's own tools, and against the Drebin table."""

import json
import lzma
import shutil
from collections import Counter

import pytest
from support.android_tools import comparisons, of_kind
from support.harmless_apps import TESTED_PACKAGES, downloaded_apps

from unswayed.extractors.apk_parser.app import read_app
from unswayed.extractors.apk_parser.code_features import SUSPICIOUS_CALLS
from unswayed.extractors.apk_parser.manifest_features import implied_hardware
from unswayed.extractors.apk_parser.restricted_apis import RESTRICTED_APIS
from unswayed.extractors.apk_parser.vocabulary import why_not_reproduced


def apps_of(package):
    apps = downloaded_apps(package)
    if not apps:
        pytest.skip("the apps are missing; run `python tests/support/harmless_apps.py`")
    return apps


@pytest.mark.slow
@pytest.mark.parametrize("package", TESTED_PACKAGES)
def test_we_read_what_aapt_and_dexdump_print(package):
    if not (shutil.which("aapt") and shutil.which("dexdump")):
        pytest.skip("aapt or dexdump is not on PATH; Debian has packages of those names")
    sizes = Counter()
    for path in apps_of(package):
        for topic, (ours, theirs) in comparisons(path).items():
            assert ours == theirs, f"{path.name}: {topic}"
            sizes[topic] += len(theirs)
    assert all(sizes[topic] for topic in ("permissions", "URLs", "restricted methods"))
    assert sizes["called methods"] > 1000


@pytest.fixture(scope="module")
def drebin(shared):
    """Return a quarter of the table's rows, and those of Android's sample apps."""
    with lzma.open(shared / "tables" / "drebin.jsonl.xz") as lines:
        chosen = (line for n, line in enumerate(lines) if n % 4 == 0 or b"SAMPLE_CODE" in line)
        return [set(json.loads(line)["features"]) for line in chosen]


@pytest.mark.slow
def test_drebin_lists_one_api_for_each_permission_and_we_know_its_permission(drebin):
    n_equal = 0
    for row in drebin:
        apis = [name.removeprefix("api_call::") for name in of_kind(row, "api_call")]
        permissions = {RESTRICTED_APIS[api] for api in apis}
        assert len(permissions) == len(apis)
        ours = {f"real_permission::{name}" for name in permissions if name}
        n_equal += ours == of_kind(row, "real_permission")
    assert n_equal >= 0.999 * len(drebin)


@pytest.mark.slow
def test_drebin_has_the_hardware_that_we_infer_and_no_other_call(drebin):
    inferred, listed = Counter(), Counter()
    for row in drebin:
        implied = implied_hardware(of_kind(row, "permission"))
        inferred.update(name for name in implied if not why_not_reproduced(name))
        listed.update(implied & row)
    assert len(inferred) == 8
    assert all(listed[name] > 0.99 * count for name, count in inferred.items())
    calls = {name.removeprefix("call::") for row in drebin for name in of_kind(row, "call")}
    assert {call for call in calls if not call.startswith("Cipher(")} <= SUSPICIOUS_CALLS


@pytest.mark.slow
def test_an_app_gets_the_names_that_drebin_gives_to_an_older_version_of_it(drebin):
    features = set(read_app(apps_of("android-apidemos@2.1.2")[0].read_bytes()).features)
    closest = max(drebin, key=lambda row: len(row & features))
    kept = {name for name in closest if not why_not_reproduced(name)}
    assert len(kept) > 200
    assert len(kept & features) > 0.95 * len(kept)
