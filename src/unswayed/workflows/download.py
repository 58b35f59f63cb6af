"""The download of MalBehavD-V1, the real data set that `unswayed demo --download` uses.

It is by Maniriho, Mahmood and Chowdhury (2023), under the MIT licence. It lists the API names that
Windows programs called, and contains no programs.
"""

import sys
from pathlib import Path

import pooch

from unswayed.errors import UnswayedError

FILE_NAME = "MalBehavD-V1-dataset.csv"
COMMIT = "6aac5027635ac3d2832d323a873fccd7cdd89a5e"
SHA256 = "1e39c43a014e9b4ee56766ad6bb367ffe8ec4316eb0be75eb182c3b2d15f6364"
URL = f"https://raw.githubusercontent.com/mpasco/MalbehavD-V1/{COMMIT}/{FILE_NAME}"


def fetch_malbehavd(folder: Path, url: str | None = None) -> Path:
    """Download the table into `folder`, check its hash, and return its path.

    Nothing is downloaded if `folder` already holds a copy with the right hash. A file from another
    `url` must have the same hash.
    """
    url = url or URL
    pooch.get_logger().setLevel("WARNING")
    try:
        path = pooch.retrieve(
            url, f"sha256:{SHA256}", FILE_NAME, folder, progressbar=sys.stderr.isatty()
        )
    except OSError as error:
        raise UnswayedError(
            f"{url}: the download failed ({type(error).__name__}). "
            "Fetch the file another way, and give it as --data."
        ) from error
    except ValueError as error:  # a wrong hash, or a URL that pooch cannot handle
        raise UnswayedError(f"{url}: the download was refused. {error}") from error
    return Path(path)
