"""The APIs that Drebin calls restricted, which `restricted_apis.toml` lists."""

import tomllib
from importlib.resources import files


def _load() -> dict[str, str | None]:
    text = files(__package__).joinpath("restricted_apis.toml").read_text(encoding="utf-8")
    apis: dict[str, str | None] = {}
    for title, classes in tomllib.loads(text).items():
        permission = title if "." in title else f"android.permission.{title}"
        for owner, methods in classes.items():
            names = [f"{owner};->{method}" for method in methods] or [owner]
            apis.update(dict.fromkeys(names, None if title == "none" else permission))
    return apis


RESTRICTED_APIS = _load()
"""The permission, if any, of each API, such as "android/os/Vibrator;->vibrate"."""
