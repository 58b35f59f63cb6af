"""Fetching MalBehavD-V1 (Maniriho, Mahmood and Chowdhury 2023, MIT): API names, no programs."""

import sys
from pathlib import Path

import pooch

from unswayed.errors import UnswayedError

NAME = "MalBehavD-V1-dataset.csv"
COMMIT = "6aac5027635ac3d2832d323a873fccd7cdd89a5e"
SHA256 = "1e39c43a014e9b4ee56766ad6bb367ffe8ec4316eb0be75eb182c3b2d15f6364"
URL = f"https://raw.githubusercontent.com/mpasco/MalbehavD-V1/{COMMIT}/{NAME}"


def fetch_malbehavd(folder: Path, url: str | None = None) -> Path:
    """A copy in `folder` with the right hash is used as it is."""
    url = url or URL
    pooch.get_logger().setLevel("WARNING")
    try:
        path = pooch.retrieve(
            url, f"sha256:{SHA256}", NAME, folder, progressbar=sys.stderr.isatty()
        )
    except OSError as error:
        raise UnswayedError(
            f"{url}: the download failed ({type(error).__name__}). "
            "Fetch the file another way, and give it as --data."
        ) from error
    except ValueError as error:
        raise UnswayedError(f"{url}: the download is refused. {error}") from error
    return Path(path)
