"""The audit of a detector's file starts without the libraries that only other models need."""

import subprocess
import sys
from pathlib import Path

MODEL = Path(__file__).parents[1] / "released" / "models" / "8-certified.unswayed"
CODE = """
import sys
from unswayed.cli import main
try:
    main(["audit", *sys.argv[1:]])
finally:
    print("loaded:", sorted({"sklearn", "torch"} & sys.modules.keys()))
"""


def test_the_audit_of_a_detectors_file_loads_neither_scikit_learn_nor_pytorch(tmp_path):
    rows = tmp_path / "rows.jsonl"
    rows.write_text('{"label": 1, "features": ["k.dll:Send", "k.dll:OpenA"]}\n')
    command = [sys.executable, "-c", CODE, MODEL, rows]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "robust FNR" in output
    assert "loaded: []" in output
