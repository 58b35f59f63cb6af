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

# The share of benign samples that are signed, and the share of malicious ones.
SIGNED_SHARE = 0.7, 0.02
TEST_SHARE = 0.3


def main(path: str) -> None:
    """Train with and without the signer, under two budgets, and print a table of the results."""
    table = unswayed.read_table(path)
    rng = np.random.default_rng(0)

    # Keep one copy of each sample, so that no test sample repeats a training sample.
    labelled = ((frozenset(table.features(i)), label) for i, label in enumerate(table.y.tolist()))
    distinct = list(dict.fromkeys(labelled))
    without_signer = np.array([features for features, _ in distinct])
    labels = np.array([label for _, label in distinct])

    is_signed = rng.random(len(labels)) < np.take(SIGNED_SHARE, labels)
    signer = frozenset(["@signer=key-sha256:" + "0" * 64])
    with_signer = np.where(is_signed, without_signer | signer, without_signer)
    is_test = rng.random(len(labels)) < TEST_SHARE

    threat = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    print("Additions  Signer    FPR  Malware certified")
    for budget in None, 5:
        threat["add"]["budget"] = budget
        for has_signer, samples in ("no", without_signer), ("yes", with_signer):
            detector = unswayed.Detector(threat, fpr=0.02, free_share=0)
            detector.fit(samples[~is_test], labels[~is_test])
            fpr = detector.predict(samples[is_test & (labels == 0)]).mean()
            certified = (detector.floor(samples[is_test & (labels == 1)]) > 0).mean()
            print(f"{budget or 'unlimited':<10} {has_signer:<6} {fpr:>6.1%} {certified:>18.1%}")


if __name__ == "__main__":
    main(sys.argv[1])
