"""Images from the command: .npz files as people save them, model files, and the experiments."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from support.balls import bars

import unswayed
from unswayed import Threat, UnswayedError
from unswayed.attacks import LBFGS, AutoPGD, CarliniWagner, DeepFool, Square
from unswayed.auditing import ball
from unswayed.cli import main
from unswayed.data import images
from unswayed.data.images import read_images, read_split
from unswayed.workflows.images import compare

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
BALL = Threat.load("linf:0.1").ball
X, Y = bars(240)
NAMES = np.array(["<b>cat</b>", "dog\x1b[2J", "emu"])


@pytest.fixture(autouse=True)
def _short_attacks(monkeypatch):
    monkeypatch.setattr(ball, "PORTFOLIO", {"Auto-PGD": AutoPGD(10), "Square": Square(10)})
    short = {"DeepFool": DeepFool(3), "L-BFGS": LBFGS(3, 1), "CW": CarliniWagner(3, rounds=1)}
    monkeypatch.setattr(
        compare, "ATTACKS", compare.ATTACKS | {n: lambda _, a=a: a for n, a in short.items()}
    )


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path, (x_test, y_test) = tmp_path_factory.mktemp("images") / "bars.npz", bars(30, seed=1)
    np.savez(path, x_train=X, y_train=NAMES[Y], x_test=x_test, y_test=NAMES[y_test])
    return path


@pytest.fixture(scope="module")
def model(data):
    path = data.with_name("m.unswayed")
    call = f"train {data} --threat linf:0.05 --model MLP --batch-size 8 --epochs 4 -o {path}"
    with pytest.raises(SystemExit, match="0"):
        main(call.split())
    return path


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"X_train": X[..., None], "Y_train": Y[:, None].astype(np.uint8)},
        {"images": X[:, None].astype(np.int64), "labels": Y.astype(float)},
        {"x_train": X / 255, "y_train": np.eye(3)[Y], "x_test": X[:1], "y_test": Y[:1]},
        {"x": np.asfortranarray(X / 255).astype(">f4"), "y": Y.astype(">i2")},
    ],
)
def test_arrays_as_people_save_them_read_alike(arrays, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    found = read_images([tmp_path / "a.npz"], "train", BALL)
    np.testing.assert_allclose(found.values(), X[:, None] / 255, rtol=1e-6)
    assert found.y.tolist() == Y.tolist()


def test_channels_last_become_channels_first(tmp_path):
    colours = np.stack([X, X // 2, X // 3], axis=-1)
    np.savez(tmp_path / "a.npz", x=colours, y=Y)
    assert (read_images([tmp_path / "a.npz"] * 2, "test", BALL).x[240:, 1] == X // 2).all()
    train, test = read_split([tmp_path / "a.npz"], BALL, 0)
    assert (len(train), len(test)) == (192, 48)
    assert len({image.tobytes() for part in (train, test) for image in part.x}) == 240


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x_test": X, "y_test": Y}, "needs the arrays x_train and y_train"),
        ({"x": X.astype(float), "y": Y}, "outside the threat's bounds"),
        ({"x": X.astype(int) * 9, "y": Y}, "beyond 0 to 255"),
        ({"x": X // 128, "y": Y}, "only 0 and 1"),
        (
            {"x": np.where(np.arange(240)[:, None, None] == 7, np.nan, X / 255), "y": Y},
            r"x\[7\] holds NaN",
        ),
        ({"x": X, "y": Y[1:]}, "239 labels"),
        ({"x": X, "y": Y / 2}, "whole number"),
        ({"x": X[:0], "y": Y[:0]}, "must hold numbers"),
        ({"x": X[..., None].repeat(8, 3), "y": Y}, "channels cannot be told"),
        ({"x": X.astype(object), "y": Y}, "plain arrays"),
    ],
)
def test_faulty_arrays_are_refused_with_their_cause(arrays, cause, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UnswayedError, match=rf"a\.npz: .*{cause}"):
        read_images([tmp_path / "a.npz"], "train", BALL)


def test_a_torn_or_huge_file_is_refused(data, tmp_path, monkeypatch):
    whole = data.read_bytes()
    for content in b"", whole[:-99], whole[:70] + b"(" * 9 + whole[79:]:
        (tmp_path / "a.npz").write_bytes(content)
        with pytest.raises(UnswayedError, match="damaged"):
            read_images([tmp_path / "a.npz"], "train", BALL)
    monkeypatch.setattr(images, "LARGEST_ARRAY", 1000)
    with pytest.raises(UnswayedError, match="unpacks to over"):
        read_images([data], "train", BALL)


def test_a_certified_model_is_proved_under_its_own_ball(run, model, data):
    result = run("audit", model, data, "--json", "-", "--max-robust-error", 0.1)
    report = json.loads(result.out)
    assert (result.status, report["kind"], report["error"]) == (0, "ball", 0)
    assert report["robust_error"] == {"lower": 0, "upper": 0}
    assert not {"fpr", "fnr", "robust_fnr"} & set(report)
    label = NAMES[bars(30, seed=1)[1][0]]
    assert report["rows"][0] == {"id": "0", "label": label, "status": "proved", "proof": "bound"}
    module = unswayed.load(model)
    assert (module.classes, module.threat) == (list(NAMES), Threat.load("linf:0.05"))
    assert unswayed.audit(module, X[:9, None] / 255, Y[:9]).counts == {"proved": 9}


def test_info_tells_of_an_image_model_too(run, model):
    assert unswayed.load(model).threat.describe() in run("info", model).out
    assert json.loads(run("info", model, "--json").out)["kind"] == "ball"


def test_witnesses_are_written_and_are_wrong_as_they_stand(run, model, data):
    call = "audit", model, data, "--threat", "l2:3", "--sample", 12, "--max-robust-error", 0.5
    result = run(*call, "--witnesses", "w.npz", "--html", "a.html", "--json", "a.json")
    rows, found = json.loads(Path("a.json").read_text())["rows"], np.load("w.npz")
    assert (result.status, len(rows)) == (1, 12)
    assert found["ids"].tolist() == [int(row["id"]) for row in rows if row["status"] == "evaded"]
    offsets = found["x"][:, 0] - np.load(data)["x_test"][found["ids"]] / 255
    assert np.linalg.norm(offsets, axis=(1, 2)).max() <= 3 + 1e-6
    assert json.loads(run("audit", model, "w.npz", "--json", "-").out)["error"] == 1
    page = Path("a.html").read_text()
    assert "data:image/png" in page
    assert "<b>cat" not in page
    assert "\x1b" not in page + result.out


def test_the_same_seed_gives_the_same_file_and_test_images_play_no_part(run, data):
    np.savez("other.npz", x=X, y=NAMES[Y])
    call = "--threat", "l2:0.5", "--epochs", 1, "--steps", 2, "--device", "cpu"
    assert "cnn with trades on 216 images" in run("train", data, *call, "-o", "a").out
    run("train", "other.npz", *call, "-o", "b")
    unswayed.load("b").save("c")
    assert Path("a").read_bytes() == Path("b").read_bytes() == Path("c").read_bytes()
    assert "on 240 images" in run("train", data, *call, "--validation", "other.npz", "-o", "a").out


def test_a_residual_network_trains_and_loads(run):
    np.savez("few.npz", x=X[:8, :4, :4], y=Y[:8])
    call = "--threat", "linf:0.1", "--method", "stability", "--model", "resnet18", "--epochs", 1
    assert run("train", "few.npz", *call, "-o", "m").status == 0
    assert unswayed.load("m")(torch.zeros(1, 1, 4, 4)).isfinite().all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("train DATA --threat linf:0.1 --fpr 0.05 -o m", "--fpr has no meaning under a ball"),
        ("train DATA --threat linf:0.1 --model trees -o m", "Under a ball the model"),
        ("train DATA --threat linf:0.1 --beta 2 -o m", "has no beta"),
        ("train DATA --threat add -o m", "ball"),
        ("train ROWS --threat add --steps 3 -o m", "--steps has no meaning"),
        ("train ROWS --threat add --method kurakin -o m", "not one of"),
        ("train ROWS --threat add --beta 3 -o m", "has no beta"),
        ("audit MODEL DATA --threat add", "classifies images"),
        ("audit MODEL DATA --max-robust-fnr 0.1", "no meaning under a ball"),
        ("audit MODEL DATA --max-robust-error 5", "from 0 to 1"),
        ("audit MODEL DATA --witnesses DATA", "also an input"),
        ("audit MODEL wide.npz", "takes (1, 8, 8)"),
        ("audit MODEL numbered.npz", "not among the model's"),
        ("audit DETECTOR ROWS --threat linf:0.1", "no image classifier"),
        ("scan MODEL ROWS", "classifies images"),
        ("compare DATA --threat l2:1 --methods certified", "needs an linf ball"),
        ("compare DATA --threat l2:1 --methods natural --beta 2", "use for --beta"),
        ("compare DATA --threat l2:1 --attacks jsma", "not one of"),
        ("experiment sweep DATA --betas 1,x", "takes numbers"),
        ("experiment sweep DATA --threat add", "needs a ball"),
        ("experiment tightness DATA", "distinct labels"),
        ("experiment tightness numbered.npz --classes 0 1 --lambdas 0", "above 0"),
    ],
)
def test_a_bad_call_names_its_cause(run, call, cause, data, model, rows_file, model_file):
    np.savez("wide.npz", x=X.repeat(2, 2), y=NAMES[Y])
    np.savez("numbered.npz", x=X, y=Y)
    places = {"DATA": data, "MODEL": model, "ROWS": rows_file, "DETECTOR": model_file}
    result = run(*(places.get(word, word) for word in call.split()))
    assert result.status == 2
    assert cause in result.err


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda d, t: d.update(shape=[1, 4000, 4000]), "do not fit"),
        (lambda d, t: d.update(shape=[1, 10**18, 10**18]), "may hold up to"),
        (lambda d, t: d["classes"].pop(), "do not fit"),
        (lambda d, t: d.update(threat={"add": {}}), "needs a ball"),
        (lambda d, t: t["1.bias"].fill_(torch.nan), "not finite"),
        (lambda d, t: t.update({"1.bias": t["1.bias"].half()}), "do not fit"),
    ],
)
def test_an_edited_model_is_refused(model, tmp_path, edit, cause):
    with zipfile.ZipFile(model) as good, zipfile.ZipFile(tmp_path / "m", "w") as edited:
        document = json.loads(good.read("model.json"))
        tensors = safetensors.torch.load(good.read("weights.safetensors"))
        edit(document, tensors)
        edited.writestr("model.json", json.dumps(document))
        edited.writestr("weights.safetensors", safetensors.torch.save(tensors))
    with pytest.raises(UnswayedError, match=cause):
        unswayed.load(tmp_path / "m")


def means(result):
    table = json.loads(result.out)["table"]
    return {name: {k: spread["mean"] for k, spread in row.items()} for name, row in table.items()}


def test_a_comparison_has_every_method_and_attack_and_keeps_its_work(run, data, monkeypatch):
    call = "compare", data, "--threat", "linf:0.2", "--model", "mlp", "--epochs", 1, "--steps", 2
    table = means(run(*call, "--sample", 10, "--json", "-"))
    assert len(table) == 7
    for row in table.values():
        assert list(row)[1:7] == ["FGSM", "PGD", "MI-FGSM", "DeepFool", "L-BFGS", "CW"]
        assert all(row["proved"] <= row[name] <= row["no attack"] for name in list(row)[:-1])
    monkeypatch.setattr(compare, "fit_classifier", None)
    assert "gradient-penalty" in run(*call, "--attacks", "fgsm").out
    monkeypatch.setattr(compare, "_measure", None)
    assert means(run(*call, "--sample", 10, "--json", "-")) == table


def test_the_sweep_has_a_row_for_each_beta_and_a_plot(run, data):
    call = (
        "experiment",
        "sweep",
        data,
        "--model",
        "mlp",
        "--epochs",
        1,
        "--steps",
        2,
        "--repeats",
        2,
    )
    result = run(*call, "--betas", "6, 0", "--html", "s.html", "--json", "-")
    table = json.loads(result.out)["table"]
    assert [(name, len(row["PGD"]["values"])) for name, row in table.items()] == [
        ("0", 2),
        ("6", 2),
    ]
    assert "<svg" in Path("s.html").read_text()
    assert len({path.read_bytes() for path in Path("unswayed-compare").glob("*.unswayed")}) == 4


def test_the_tightness_table_keeps_to_the_bound(run):
    np.savez("a.npz", x=X, y=Y)
    call = "experiment", "tightness", "a.npz", "--classes", 0, 2, "--epochs", 2, "--steps", 2
    table = means(run(*call, "--lambdas", "2,4", "--json", "-"))
    assert list(table) == ["2", "4"]
    for row in table.values():
        assert row["Δ_LHS"] == pytest.approx(1 - row["A_rob (%)"])
        assert 0 <= row["Δ"] == pytest.approx(row["Δ_RHS"] - row["Δ_LHS"])


def test_bpda_takes_what_the_thermometer_hid(run, data):
    call = "experiment", "masking", data, "--threat", "linf:0.5", "--epochs", 4, "--sample", 8
    table = means(run(*call, "--json", "-"))
    thermometer = table["thermometer encoding"]
    assert thermometer["PGD, wrapped"] < thermometer["PGD"]
    assert list(table["stochastic activation pruning"]) == list(thermometer)
