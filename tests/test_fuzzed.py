"""Regression tests for the crashes that `fuzz/run.py` found, each reduced to its cause."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest


@pytest.mark.parametrize("suffix", ["unswayed", "npz", "xlsx"])
def test_a_zip_whose_member_name_is_invalid_utf8_is_refused(run, suffix):
    path = Path(f"bad.{suffix}")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("é.json", "{}")
    path.write_bytes(path.read_bytes().replace("é".encode(), b"\xff\xff"))
    result = run("info", path) if suffix == "unswayed" else run("convert", path, "-o", "-")
    assert (result.status, str(path) in result.err) == (2, True)


@pytest.mark.parametrize("layout", [b"csr", b"csc"])
@pytest.mark.parametrize("pointers", [[0, 1 << 30, 0], [0, 1 << 30, -1], [0, 2**31 - 1, -2]])
def test_pointers_that_scipy_would_follow_out_of_bounds_are_refused(run, layout, pointers):
    arrays = {"data": [1, 1], "indices": [0, 1], "indptr": np.int32(pointers), "shape": [2, 2]}
    np.savez("bad.npz", format=layout, names=["a", "b"], **arrays)
    result = run("convert", "bad.npz", "-o", "-")
    assert (result.status, "bad.npz" in result.err) == (2, True)


def test_an_onnx_error_in_invalid_utf8_gives_a_one_line_message(run, model_file, rows_file):
    run("export", model_file, "--onnx", "-o", "m.onnx")
    model = onnx.load("m.onnx")
    model.graph.node[0].op_type = "é"
    Path("m.onnx").write_bytes(model.SerializeToString().replace("é".encode(), b"\xff\xff"))
    result = run("audit", "m.onnx", rows_file)
    assert (result.status, result.err.count("\n")) == (2, 1)
