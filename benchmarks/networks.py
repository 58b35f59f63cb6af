"""Attacks and epochs at the paper's width, each beside plain PyTorch in the same run.

python benchmarks/networks.py rfgsm|group|adversarial|natural WIDE.jsonl NAMES.json.gz
"""

import gzip
import json
import sys
import time
from functools import partial
from pathlib import Path

import torch
from speed import in_turn
from torch import nn
from torch.nn import functional

import unswayed
from unswayed.attacks import RFGSM, GreedyByGroup
from unswayed.attacks.discrete.gradients import ModuleGradients
from unswayed.data.table import merge_columns
from unswayed.models.mlp import MLP, dense_rows
from unswayed.perturbations.discrete_torch import TorchDiscreteSet
from unswayed.training.neural.checkpoint import Checkpoint
from unswayed.training.neural.discrete.fit import BATCH_SIZE
from unswayed.training.neural.discrete.objectives import OBJECTIVES, discrete_steps
from unswayed.training.neural.loop import TrainingTask, mean_loss, seeded, train
from unswayed.util.arrays import index_map
from unswayed.util.torch import uses_bfloat16

CPU = torch.device("cpu")
THREAT = unswayed.Threat.load("windows-api-paper")


def timed(job):
    def run():
        start = time.perf_counter()
        figure = job()
        return time.perf_counter() - start, figure or 0

    return run


def plain_network(width):
    torch.manual_seed(0)
    hidden = [part for n in (width, 300, 300) for part in (nn.Linear(n, 300), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(300, 2))


def plain_epoch(module, X, y, **adam):
    optimizer = torch.optim.Adam(module.parameters(), **adam)
    for rows in torch.randperm(len(y)).split(BATCH_SIZE):
        optimizer.zero_grad()
        logits = module(dense_rows(X[rows.numpy()], CPU))
        functional.cross_entropy(logits, torch.tensor(y)[rows]).backward()
        optimizer.step()


def plain_rfgsm(module, x):
    z = x.clone()
    for _ in range(50):
        z.requires_grad_()
        [gradient] = torch.autograd.grad(module(z).diff().sum(), z)
        z = (z.detach() - 0.02 * gradient.sign()).clamp(0, 1)
    return (z > torch.rand_like(z)).float().maximum(x)


def our_epoch(method, X, y, names):
    module = MLP.random(len(names), seeded())
    perturbations = TorchDiscreteSet.from_threat(THREAT, names, CPU)

    def steps(n_samples, generator):
        rows = X[:n_samples], y[:n_samples]
        return discrete_steps(module, rows, perturbations, 0, BATCH_SIZE, generator)

    task = TrainingTask(
        title="",
        epochs=1,
        seed=0,
        n_samples=len(y),
        steps=partial(steps, len(y)),
        objective=OBJECTIVES[method],
        validation_loss=lambda generator: mean_loss(OBJECTIVES[method], steps(1, generator)),
    )
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    train(module, optimizer, task, Checkpoint(None, b""))


def victim(X, y, rows):
    module = plain_network(X.shape[1])
    plain_epoch(module, X[:2048], y[:2048])
    return module.eval(), dense_rows(X[y == 1][:rows], CPU), torch.ones(rows)


def rfgsm(X, y, names):
    module, x, labels = victim(X, y, 64)
    drop = torch.no_grad()(lambda z: float((module(x).diff() - module(z).diff()).mean()))
    bfloat16 = uses_bfloat16("auto", CPU)
    square = torch.rand(2000, 2000).to(torch.bfloat16 if bfloat16 else torch.float32)
    (ours, our_drop), (peer, peer_drop), (product, _) = in_turn(
        timed(lambda: drop(RFGSM()(module, x, labels, "add").inputs)),
        timed(lambda: drop(plain_rfgsm(module, x))),
        timed(lambda: (square @ square).numel()),
        repeats=5,
    )
    limit = product / 2000**3 * 50 * 2 * 64 * sum(p.numel() for p in module.parameters())
    print(f"RFGSM {ours:.2f} s, plain autograd {peer:.2f} s: {peer / ours:.2f} times its rate")
    print(f"{our_drop / peer_drop:.3f} of its drop in score; bfloat16: {bfloat16}")
    print(f"its products at a square product's rate: {limit:.2f} s")


def group(X, y, names):
    """The peer is the same search without the short cut, so both try the same candidates."""
    module, x, labels = victim(X, y, 1)
    attack = GreedyByGroup(rounds=2)

    def lowest():
        return float(attack(module, x, labels, THREAT, names).scores)

    def whole_network():
        short_cut, ModuleGradients._first_layer = ModuleGradients._first_layer, None
        try:
            return lowest()
        finally:
            ModuleGradients._first_layer = short_cut

    (ours, our_score), (peer, peer_score) = in_turn(timed(lowest), timed(whole_network))
    print(f"GreedyByGroup {ours:.2f} s, whole network {peer:.1f} s: {peer / ours:.1f} times")
    print(f"scores {our_score:.3f} and {peer_score:.3f}")


def adversarial(X, y, names):
    epochs = (partial(our_epoch, m, X[:256], y[:256], names) for m in ("adversarial", "additive"))
    (meta, _), (additive, _) = in_turn(*map(timed, epochs))
    print(f"256 rows: adversarial {meta:.2f} s, additive {additive:.2f} s: {meta / additive:.2f}")


def natural(X, y, names):
    (ours, _), (peer, _), (fused, _) = in_turn(
        timed(lambda: our_epoch("natural", X, y, names)),
        timed(lambda: plain_epoch(plain_network(len(names)), X, y)),
        timed(lambda: plain_epoch(plain_network(len(names)), X, y, fused=True)),
    )
    print(f"{len(y)} rows: natural {ours:.2f} s, dense {peer:.2f} s: {peer / ours:.2f} times")
    print(f"dense with fused Adam {fused:.2f} s: {fused / ours:.2f} times")


if __name__ == "__main__":
    benchmarks = {job.__name__: job for job in (rfgsm, group, adversarial, natural)}
    if len(sys.argv) != 4 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    table = unswayed.read_table(sys.argv[2])
    names = json.loads(gzip.decompress(Path(sys.argv[3]).read_bytes()))
    benchmarks[sys.argv[1]](merge_columns(table, str, index_map(names)), table.y, names)
