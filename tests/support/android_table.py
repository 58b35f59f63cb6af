"""A small synthetic table in Drebin's spelling, and apps to scan with a detector of it."""

import json
import lzma
import random
from pathlib import Path

from support.apk_fixture import build_apk, element, manifest, permission

API_CALL = "api_call::android/telephony/SmsManager;->sendTextMessage"
NOT_A_CIPHER = "call::Cipher(data too short)"
LABEL = "activity::Win a prize"
# The share of benign and of malicious apps that have each name, in a synthetic table.
SHARES = {
    "activity::.Evil": (0.01, 0.7),
    "service_receiver::.Spy": (0.01, 0.6),
    "provider::.Loot": (0.02, 0.5),
    "url::evil.example": (0.01, 0.7),
    "url::shop.example": (0.7, 0.05),
    "permission::android.permission.SEND_SMS": (0.03, 0.7),
    "permission::android.permission.VIBRATE": (0.6, 0.1),
    "call::sendSMS": (0.1, 0.7),
}
NAMES = list(SHARES)
HIDEABLE = frozenset(NAMES[:5])
UNREPRODUCED = {API_CALL: (0.01, 0.8), NOT_A_CIPHER: (0.01, 0.5), LABEL: (0.01, 0.5)}


def synthetic_rows(shares, count=1500):
    rng = random.Random(0)
    for number in range(count):
        label = number % 2
        names = [name for name, share in shares.items() if rng.random() < share[label]]
        yield {"id": str(number), "label": label, "features": [*names, f"activity::.A{number}"]}


def sms_app(activity=".Evil", url="http://evil.example"):
    root = manifest(permission("SEND_SMS"), components=[element("activity", activity)])
    return build_apk(root, methods=[API_CALL.removeprefix("api_call::")], strings=[url])


def write_example_apps():
    """Write the files that docs/android.md names."""
    rows = synthetic_rows(SHARES | UNREPRODUCED, 400)
    text = "".join(json.dumps(row) + "\n" for row in rows)
    Path("drebin.jsonl.xz").write_bytes(lzma.compress(text.encode()))
    Path("app.apk").write_bytes(sms_app())
    for folder in "harmless-apps", "malicious-apps":
        Path(folder).mkdir()
    for number in range(20):
        harmless = build_apk(manifest(permission("VIBRATE")), strings=[f"http://h{number}"])
        Path(f"harmless-apps/{number}.apk").write_bytes(harmless)
        Path(f"malicious-apps/{number}.apk").write_bytes(sms_app(activity=f".A{number}"))
