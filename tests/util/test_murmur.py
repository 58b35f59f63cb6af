"""Finding strings that scikit-learn hashes to a given bucket."""

from itertools import islice

import pytest
from sklearn.feature_extraction import FeatureHasher

from unswayed.util.murmur import bucket_of, strings_in_bucket


@pytest.mark.parametrize(
    ("prefix", "suffix"), [("", ""), ("a", "z"), ("é", "-long-end"), ("abc", "ü"), ("dll:", "Exit")]
)
@pytest.mark.parametrize(
    ("bucket", "sign", "size"), [(0, -1, 7), (5, 1, 7), (2**20 - 1, -1, 2**20)]
)
def test_strings_land_where_scikit_learn_puts_them(prefix, suffix, bucket, sign, size):
    names = list(islice(strings_in_bucket(bucket, sign, size, prefix, suffix), 3))
    assert len(set(names)) == 3
    assert all(name.startswith(prefix) and name.endswith(suffix) for name in names)
    hashed = FeatureHasher(size, input_type="string").transform([names])
    assert (hashed.indices.tolist(), hashed.data.tolist()) == ([bucket], [3 * sign])
    assert bucket_of(names[0], size) == (bucket, sign)
