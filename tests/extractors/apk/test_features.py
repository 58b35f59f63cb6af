"""Tests of how an app's features are spelt, and that adding to an app never removes one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.apk_fixture import (
    MANIFEST,
    build_apk,
    build_dex,
    build_dex_container,
    build_manifest,
    build_zip,
    element,
    intent_filter,
    manifest,
    permission,
)

from unswayed.extractors.apk import ApkExtractor
from unswayed.extractors.apk_parser.restricted_apis import RESTRICTED_APIS

TOUCHSCREEN = "feature::android.hardware.touchscreen"
LAUNCHER = intent_filter("android.intent.action.MAIN", category="android.intent.category.LAUNCHER")
SEND_SMS = "android/telephony/SmsManager;->sendTextMessage"
SMS_FEATURES = {
    f"api_call::{SEND_SMS}",
    "call::sendSMS",
    "real_permission::android.permission.SEND_SMS",
}


def features(data):
    extraction = ApkExtractor().extract(data)
    assert extraction.unreadable_unless_flagged is None
    assert extraction.features == sorted(set(extraction.features))
    assert TOUCHSCREEN in extraction.features
    return set(extraction.features) - {TOUCHSCREEN}


@pytest.mark.parametrize("utf8", [False, True])
def test_a_manifest_is_spelt_as_in_drebin(utf8):
    without_main = intent_filter(category="android.intent.category.LAUNCHER")
    root = manifest(
        permission("ACCESS_FINE_LOCATION"),
        element("uses-permission-sdk-23", "android.permission.READ_SMS"),
        element("permission", "org.example.DECLARED"),
        element("uses-feature", "android.hardware.camera.flash", required=False),
        components=[
            element("activity", "org.example.ui.Main", LAUNCHER, screenOrientation=1),
            element("activity", "Über", without_main, label="Not a name"),
            element("service", ".Sync"),
            element("receiver", ".Sms", intent_filter("android.provider.Telephony.SMS_RECEIVED")),
            element("provider", ".Files"),
        ],
    )
    assert features(build_zip([(MANIFEST, build_manifest(root, utf8=utf8))])) == {
        "permission::android.permission.ACCESS_FINE_LOCATION",
        "permission::android.permission.READ_SMS",
        "feature::android.hardware.camera",
        "feature::android.hardware.camera.flash",
        "feature::android.hardware.location",
        "feature::android.hardware.location.gps",
        "feature::android.hardware.screen.portrait",
        "feature::android.hardware.telephony",
        "activity::org.example.ui.Main",
        "activity::.Main",
        "activity::Über",
        "service_receiver::.Sync",
        "service_receiver::.Sms",
        "provider::.Files",
        "provider::android.provider.Telephony.SMS_RECEIVED",
        "intent::android.provider.Telephony.SMS_RECEIVED",
        "intent::android.intent.action.MAIN",
        "intent::android.intent.category.LAUNCHER",
    }


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ({"methods": [SEND_SMS]}, SMS_FEATURES),
        ({"methods": ["a/Mine;->vibrate", "android/os/Vibrator;->hasVibrator"]}, set()),
        (
            {"methods": ["android/app/Activity;->startActivityForResult"]},
            {"api_call::android/app/Activity;->startActivity"},
        ),
        (
            {"classes": ["java/net/SocketException"]},
            {"api_call::java/net/Socket", "real_permission::android.permission.INTERNET"},
        ),
        ({"strings": ["/system/bin/su -c"]}, {"call::system/bin/su"}),
        (
            {"ciphers": ["AES", "DES/CBC/NoPadding", "hello"], "strings": ["RSA"]},
            {"call::Cipher(AES)", "call::Cipher(DES/CBC/NoPadding)"},
        ),
        (
            {"strings": ["see http://a.example:80/p?q=1;r@s#top or https://10.0.0.1"]},
            {
                "url::http://a.example:80/p?q%3D1%3Br%40s",
                "url::a.example",
                "url::https://10.0.0.1",
                "url::10.0.0.1",
            },
        ),
        (
            {"strings": ['\0\U0001f600<a href="http://a.example/é">']},
            {"url::http://a.example/\\u00e9\\", "url::a.example"},
        ),
    ],
)
def test_code_is_spelt_as_in_drebin(code, expected):
    assert features(build_apk(**code)) == expected


def test_every_restricted_api_is_found():
    methods = [api for api in RESTRICTED_APIS if "->" in api]
    found = features(build_apk(methods=methods, classes=RESTRICTED_APIS.keys() - methods))
    assert {f"api_call::{api}" for api in RESTRICTED_APIS} <= found


SMS_DEX = build_dex(methods=[SEND_SMS])


@pytest.mark.parametrize(
    "member",
    [
        ("classes2.dex", SMS_DEX),
        ("classes77.dex", SMS_DEX),
        ("classes.dex", SMS_DEX),
        ("assets/logo.png", SMS_DEX),
        ("assets/", SMS_DEX),
        ("classes2.dex", build_dex(methods=[SEND_SMS], version=40)),
        ("classes2.dex", build_dex_container({}, {"methods": [SEND_SMS]}, {"strings": ["a"]})),
        ("assets/plugin.bin", build_zip([("inner.jar", build_zip([("classes.dex", SMS_DEX)]))])),
        ("res/raw/watch.apk", build_apk(methods=[SEND_SMS])),
    ],
    ids=lambda member: member[0],
)
def test_every_dex_file_is_read(member):
    assert features(build_apk(None, member)) == SMS_FEATURES


@pytest.mark.parametrize("index", ["manifest.json", "info.json", "toc.pb"])
def test_a_bundle_has_the_features_of_all_its_splits(index):
    splits = [
        ("a.apk", build_apk(manifest(permission("INTERNET")))),
        ("splits/b.apk", build_zip([(MANIFEST, build_manifest(manifest()))])),
        ("c.apk", build_apk(methods=[SEND_SMS])),
    ]
    expected = {"permission::android.permission.INTERNET", *SMS_FEATURES}
    assert features(build_zip([(index, "{}"), ("__MACOSX/._a.apk", "x"), *splits])) == expected


def test_an_app_without_code_gets_a_note():
    extractor = ApkExtractor()
    assert "no DEX" in extractor.extract(build_zip([(MANIFEST, build_manifest(manifest()))])).note
    assert extractor.extract(build_apk()).note is None


def test_a_large_app_loses_nothing():
    urls = [f"http://a.example/{number}" for number in range(3000)]
    components = [element("service", f".S{number}") for number in range(1000)]
    more = [(f"classes{n}.dex", build_dex(strings=[f"http://h{n}"])) for n in range(2, 202)]
    found = features(build_apk(manifest(components=components), *more, strings=urls))
    assert len(found) == 3000 + 1 + 1000 + 2 * 200


TEXTS = st.text(max_size=6)
NAMES = st.sampled_from([".Main", "a.provider.B", "a.intent.C"]) | TEXTS
HARDWARE = ["camera", "camera.flash", "faketouch", "screen.landscape", "location", "touchscreen"]
DECLARATIONS = st.one_of(
    st.sampled_from(["CAMERA", "SEND_SMS", "BLUETOOTH", "ACCESS_FINE_LOCATION"]).map(permission),
    st.builds(
        element,
        st.just("uses-feature"),
        st.sampled_from(HARDWARE).map("android.hardware.{}".format),
        required=st.booleans(),
    ),
)
COMPONENTS = st.builds(
    element,
    st.sampled_from(["activity", "activity-alias", "service", "receiver", "provider"]),
    NAMES,
    st.just(LAUNCHER) | st.builds(intent_filter, NAMES),
    screenOrientation=st.integers(0, 9),
)
ITEMS = {
    "declarations": DECLARATIONS,
    "components": COMPONENTS,
    "methods": st.sampled_from([api for api in RESTRICTED_APIS if "->" in api]),
    "classes": st.sampled_from(["java/net/Socket", "a/Base64", "a/B"]),
    "strings": TEXTS | st.builds("{}http://{}".format, TEXTS, TEXTS),
    "ciphers": st.sampled_from(["AES", "DES", "RSA/ECB/NoPadding"]),
}
# Each item goes into one of two splits, and there into one of three DEX files.
PLACED_ITEMS = st.one_of(
    st.tuples(st.just(kind), items, st.integers(0, 1), st.integers(0, 2))
    for kind, items in ITEMS.items()
)


def build_split(items, as_container):
    def select(kind, dex=None):
        return [item for each, item, _, place in items if each == kind and dex in (None, place)]

    root = manifest(*select("declarations"), components=select("components"))
    kinds = "methods", "classes", "strings", "ciphers"
    files = [{kind: select(kind, dex) for kind in kinds} for dex in range(3)]
    used = {f"classes{3 * n}.dex": file for n, file in enumerate(files) if any(file.values())}
    if as_container and used:
        code = [("classes.dex", build_dex_container(*used.values()))]
    else:
        code = [(name, build_dex(**file)) for name, file in used.items()]
    return build_zip([*code, (MANIFEST, build_manifest(root))])


def build_app(items, as_container):
    base, extra = ([item for item in items if item[2] == split] for split in (0, 1))
    if not extra:
        return build_split(base, as_container)
    splits = (build_split(each, as_container) for each in (base, extra))
    return build_zip(zip(["base.apk", "split_extra.apk"], splits, strict=True))


@given(st.lists(st.tuples(PLACED_ITEMS, st.booleans()), max_size=14), st.booleans())
def test_adding_to_an_app_never_removes_a_feature(items, as_container):
    before = build_app([item for item, is_added in items if not is_added], as_container)
    after = build_app([item for item, _ in items], as_container)
    assert features(before) <= features(after)


@given(st.lists(PLACED_ITEMS, max_size=10), st.booleans())
def test_an_app_has_exactly_the_features_of_its_items(items, as_container):
    alone = [features(build_app([item], as_container=False)) for item in items]
    assert features(build_app(items, as_container)) == set().union(*alone)
