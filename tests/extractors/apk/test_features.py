"""Tests of how an app's features are spelt, and that adding to an app never removes one."""

from itertools import chain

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
from unswayed.extractors.apk_parser.code_features import _PATTERNS_OF_CALL, code_features
from unswayed.extractors.apk_parser.manifest_features import _PERMISSIONS_THAT_IMPLY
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
        ({"strings": ["echo a://b; ls;/system/bin/su"]}, {"call::system/bin/su"}),
        ({"methods": ["a/Main;->getSystemService"]}, {"call::getSystemService"}),
        ({"methods": ["android/util/Base64;->decode"]}, {"call::Obfuscation(Base64)"}),
        ({"methods": ["a/b;->encodeBase64String"]}, {"call::Obfuscation(Base64)"}),
        ({"classes": ["org/apache/http/client/methods/HttpPost"]}, {"call::HttpPost"}),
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


def with_component(tag, name):
    """Return an app with a component, and with all that compilers derive from its class's name."""
    path, simple_name = name.replace(".", "/"), name.rpartition(".")[2]
    lambda_name = f"lambda$run$0${name.replace('.', '-')}"
    return build_apk(
        manifest(components=[element(tag, name, LAUNCHER)]),
        classes=[path, f"{path}$1"],
        methods=[f"{path};->{method}" for method in ("<init>", "getSystemService", lambda_name)],
        strings=[name, path, f"L{path}<", simple_name, f"{simple_name}.java"],
    )


def lasting_features(data):
    hideable = "activity::", "service_receiver::", "provider::", "url::"
    return {name for name in features(data) if not name.startswith(hideable)}


SEARCHED_TEXTS = [
    *chain(*_PATTERNS_OF_CALL.values()),
    *(api for api in RESTRICTED_APIS if "->" not in api),
    *(SEND_SMS, "Base64", "system/bin/su", "AES", "provider", "android/intent/action/MAIN"),
]


@pytest.mark.parametrize("text", SEARCHED_TEXTS)
def test_a_component_name_or_a_url_gives_no_feature_of_another_kind(text):
    word = text.rpartition("->")[2].replace("/", ".")
    for tag in "activity", "service", "provider":
        expected = lasting_features(with_component(tag, "a.B"))
        for name in f"a.{word}", f"{word}Activity", f"a.{word}.B", f"{word}$B":
            assert lasting_features(with_component(tag, name)) == expected
    starts = "http://a.example/", "see https://a.example/?q=/", "http://a.example/#/", "ftp://a/L"
    assert not lasting_features(build_apk(strings=[f"{start}{text};" for start in starts]))


def test_one_change_adds_as_many_features_as_the_docs_say():
    patterns = [*RESTRICTED_APIS, *chain(*_PATTERNS_OF_CALL.values())]
    classes = {pattern.partition(";")[0] for pattern in patterns}
    inherited = [pattern[1:] for pattern in patterns if pattern.startswith("*")]
    methods = [each for each in patterns if "->" in each]
    methods += [owner + method for owner in classes for method in inherited]
    assert max(len(code_features(build_dex(methods=[each]))) for each in methods) == 4
    assert max(len(code_features(build_dex(classes=[each]))) for each in classes) == 2
    permissions = " ".join(_PERMISSIONS_THAT_IMPLY.values()).split()
    assert max(len(features(build_apk(manifest(permission(each))))) for each in permissions) == 3
    launcher = element("activity", "a.provider.B", LAUNCHER, screenOrientation=1)
    assert len(features(build_apk(manifest(components=[launcher])))) == 6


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
    others = [(index, "{}"), ("__MACOSX/._a.apk", "x"), ("icon.png", b"\x89PNG")]
    assert features(build_zip([*others, *splits])) == expected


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
