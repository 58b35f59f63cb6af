"""Measure how much more malware is certified when a verified signer is a feature.

Usage: python examples/signer.py TABLE

The signer is synthetic. It signs 70% of the benign samples, and 2% of the malicious ones, as if
its key had been stolen.
"""

import sys
import tomllib
from pathlib import Path

import numpy as np

import unswayed

SIGNED_SHARE = 0.7, 0.02


def main(path: str) -> None:
    table, random = unswayed.read_table(path), np.random.default_rng(0)
    distinct = {(frozenset(table.features(i)), y): None for i, y in enumerate(table.y.tolist())}
    plain, labels = (np.array(column) for column in zip(*distinct, strict=True))
    is_signed = random.random(len(labels)) < np.take(SIGNED_SHARE, labels)
    signed = np.where(is_signed, plain | frozenset(["@signer=Contoso"]), plain)
    is_test = random.random(len(labels)) < 0.3

    threat = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    print("additions  signer  false alarms  certified")
    for budget in None, 5:
        threat["add"]["budget"] = budget
        for title, rows in ("no", plain), ("yes", signed):
            detector = unswayed.Detector(threat, fpr=0.02, free_share=0)
            detector.fit(rows[~is_test], labels[~is_test])
            alarms = detector.predict(rows[is_test & (labels == 0)]).mean()
            certified = (detector.floor(rows[is_test & (labels == 1)]) > 0).mean()
            print(f"{budget or 'unlimited':<10} {title:<6} {alarms:>13.1%} {certified:>10.1%}")


if __name__ == "__main__":
    main(sys.argv[1])
