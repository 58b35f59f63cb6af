"""The features of a manifest: permissions, hardware, components and intent filters.

Drebin took its names from the output of `aapt`, whose habits are followed here. Where `aapt` drops
a name because another is present, we keep both, since adding to an app must not remove a feature.
"""

from collections.abc import Iterator

from unswayed.extractors.apk_parser.binary_xml import Attribute, Element, read_elements
from unswayed.extractors.base import UnreadableError

_RESOURCE_IDS = {"name": 0x01010003, "screenOrientation": 0x0101001E}
_KIND_OF_TAG = {
    "uses-permission": "permission",
    "uses-permission-sdk-23": "permission",
    "uses-permission-sdk-m": "permission",
    "uses-feature": "feature",
    "activity": "activity",
    "activity-alias": "activity",
    "service": "service_receiver",
    "receiver": "service_receiver",
    "provider": "provider",
    "action": "intent",
    "category": "intent",
}
_MAIN = "android.intent.action.MAIN"
_LAUNCHER = "android.intent.category.LAUNCHER"

_HARDWARE_OF_EVERY_APP = "touchscreen"
_HARDWARE_OF_ORIENTATION = {
    **dict.fromkeys((0, 6, 8), "screen.landscape"),
    **dict.fromkeys((1, 7, 9), "screen.portrait"),
}
# For each kind of hardware, the permissions from which `aapt` inferred it when Drebin was made.
_PERMISSIONS_THAT_IMPLY = {
    "bluetooth": "BLUETOOTH BLUETOOTH_ADMIN",
    "camera": "CAMERA",
    "camera.autofocus": "CAMERA",
    "location": "ACCESS_LOCATION_EXTRA_COMMANDS ACCESS_MOCK_LOCATION INSTALL_LOCATION_PROVIDER",
    "location.gps": "ACCESS_FINE_LOCATION",
    "location.network": "ACCESS_COARSE_LOCATION",
    "microphone": "RECORD_AUDIO",
    "telephony": "CALL_PHONE CALL_PRIVILEGED MODIFY_PHONE_STATE PROCESS_OUTGOING_CALLS READ_SMS "
    "RECEIVE_MMS RECEIVE_SMS RECEIVE_WAP_PUSH SEND_SMS WRITE_APN_SETTINGS WRITE_SMS",
    "wifi": "ACCESS_WIFI_STATE CHANGE_WIFI_MULTICAST_STATE CHANGE_WIFI_STATE",
}
_PARTS_THAT_IMPLY = {
    "camera": "camera.autofocus camera.flash",
    "location": "location.gps location.network",
    "touchscreen.multitouch": "touchscreen.multitouch.distinct",
}


def manifest_features(data: bytes) -> set[str]:
    """Return the features of a binary manifest, or raise `UnreadableError`."""
    elements = read_elements(data)
    if not elements or elements[0].tag != "manifest":
        raise UnreadableError("its first element is not <manifest>")
    # Pairs come first, so that a long name is copied once however many elements share it.
    pairs = {
        (_KIND_OF_TAG[element.tag], name)
        for element in elements
        if element.tag in _KIND_OF_TAG
        for name in _names(element)
    }
    # Drebin lists every value with this word as a provider, such as the action SMS_RECEIVED.
    values = {text for each in elements for value in each.attributes for text in value.strings}
    pairs.update(("provider", value) for value in values if "provider" in value)
    # It lists an activity that starts the app a second time, by the last part of its name.
    pairs.update(("activity", "." + name.rpartition(".")[2]) for name in _launchers(elements))

    features = {f"{kind}::{name}" for kind, name in pairs}
    features.update(map(_hardware_feature, _orientations(elements)))
    return features | implied_hardware(features)


def implied_hardware(features: set[str]) -> set[str]:
    """Return the hardware features that an app's permissions and other hardware imply."""
    implied = {_hardware_feature(_HARDWARE_OF_EVERY_APP)}
    for hardware, permissions in _PERMISSIONS_THAT_IMPLY.items():
        if any(
            f"permission::android.permission.{name}" in features for name in permissions.split()
        ):
            implied.add(_hardware_feature(hardware))
    present = features | implied
    for hardware, parts in _PARTS_THAT_IMPLY.items():
        if any(_hardware_feature(part) in present for part in parts.split()):
            implied.add(_hardware_feature(hardware))
    return implied


def _hardware_feature(name: str) -> str:
    return f"feature::android.hardware.{name}"


def _attributes(element: Element, name: str) -> list[Attribute]:
    """Return each attribute that Android might take for this one, by its name or by its ID."""
    resource_id = _RESOURCE_IDS[name]
    return [
        each for each in element.attributes if name == each.name or resource_id == each.resource_id
    ]


def _names(element: Element) -> set[str]:
    return {text for attribute in _attributes(element, "name") for text in attribute.strings}


def _launchers(elements: list[Element]) -> set[str]:
    """Return the names of the activities whose intent filters let the launcher start them."""

    def owners(tag: str, name: str) -> set[int]:
        found = (each for each in elements if each.tag == tag and name in _names(each))
        return {elements[each.parent].parent for each in found}

    indexes = owners("action", _MAIN) & owners("category", _LAUNCHER)
    activities = (elements[index] for index in indexes if elements[index].tag == "activity")
    return {name for activity in activities for name in _names(activity)}


def _orientations(elements: list[Element]) -> Iterator[str]:
    for element in elements:
        if element.tag == "activity":
            for attribute in _attributes(element, "screenOrientation"):
                if attribute.integer in _HARDWARE_OF_ORIENTATION:
                    yield _HARDWARE_OF_ORIENTATION[attribute.integer]
