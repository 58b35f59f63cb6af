"""Measure the CPU time of `unswayed extract` against a loop over pefile, both on one CPU core.

python benchmarks/extract.py FOLDER...

The programs in the folders are repeated to make 5,000 files. `extract` also hashes each file, which
the pefile loop does not do, so a third loop shows how long the hashing alone takes.
"""

import itertools
import os
import resource
import sys
import tempfile
from pathlib import Path

from speed import UNSWAYED, interleaved_medians, measure

CORPUS_SIZE = 5000

PEFILE_LOOP = """
import sys, pefile
for path in open(sys.argv[1], encoding="utf-8").read().splitlines():
    pefile.PE(path, fast_load=True).parse_data_directories([1, 13])
"""
HASH_LOOP = """
import hashlib, mmap, sys
for path in open(sys.argv[1], encoding="utf-8").read().splitlines():
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        hashlib.sha256(data)
"""


def link_corpus(folder, paths, count):
    """Fill a new folder with `count` links to the programs under `paths`, with repeats.

    Each link is parsed separately. Returns the links, and the distinct files that they point to.
    """
    from unswayed.extractors.files import find_samples, sniff_file

    found = (file for path in paths for file in find_samples(Path(path)))
    distinct = [file.resolve() for file in found if sniff_file(file)]  # This leaves out archives.
    folder.mkdir()
    links = [folder / f"{number:08}.exe" for number in range(count)]
    for link, file in zip(links, itertools.cycle(distinct)):
        link.symlink_to(file)
    return links, distinct


def cpu_seconds(*command):
    """Run a command once, and return the CPU time of all its processes, as a list of one figure."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    measure(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return [after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime]


def main(folder, paths):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    files, distinct = link_corpus(folder / "corpus", paths, CORPUS_SIZE)
    (folder / "files").write_text("\n".join(map(str, files)), "utf-8")
    [ours], [reference], [hashing], [startup] = interleaved_medians(
        lambda: cpu_seconds(UNSWAYED, "extract", *files, "--jobs", 1, "-o", folder / "rows"),
        lambda: cpu_seconds(sys.executable, "-c", PEFILE_LOOP, folder / "files"),
        lambda: cpu_seconds(sys.executable, "-c", HASH_LOOP, folder / "files"),
        lambda: cpu_seconds(UNSWAYED, "extract", files[0], "-o", folder / "rows"),
    )
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    print(f"{CORPUS_SIZE} files, {len(distinct)} of them distinct, with {megabytes:.0f} MB in all")
    print(f"extract: {ours:.2f} s of CPU time; pefile: {reference:.2f} s")
    print(f"Hashing alone takes {hashing:.2f} s, and extract on one file takes {startup:.2f} s.")
    print(f"extract is {reference / ours:.1f} times as fast as pefile.")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
