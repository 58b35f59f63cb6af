"""Real, harmless Android apps, which the Appium project publishes in npm packages.

python tests/support/harmless_apps.py    downloads those that the tests read
"""

import subprocess
import tarfile
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parents[2] / ".venv" / "harmless-apps"
TESTED_PACKAGES = (
    "android-apidemos@2.1.2",
    "appium-uiautomator2-server@3.8.1",
    "io.appium.settings@8.0.10",
)


def downloaded_apps(package):
    return sorted((FOLDER / package).glob("*.apk"))


def download_apps(package):
    """Return the APKs of one version of a package, which is downloaded once and never installed."""
    if not (FOLDER / package).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            call = ["npm", "pack", "--silent", package]
            subprocess.run(call, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
            apps = Path(scratch, "apps")
            apps.mkdir()
            with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
                for member in archive:
                    if member.isfile() and member.name.endswith(".apk"):
                        content = archive.extractfile(member).read()
                        (apps / Path(member.name).name).write_bytes(content)
            apps.rename(FOLDER / package)
    return downloaded_apps(package)


if __name__ == "__main__":
    for name in TESTED_PACKAGES:
        download_apps(name)
