"""Time attacks and training epochs with as many features as in Wang et al., against a reference.

python benchmarks/networks.py NAME WIDE.jsonl NAMES.json.gz

NAME is one of:
rfgsm         the RFGSM attack, against plain autograd
group         the GreedyByGroup attack, against a full forward pass for each candidate
adversarial   an epoch of `adversarial` training, against one of `additive` training
natural       an epoch of `natural` training, against plain PyTorch on dense batches
"""

import gzip
import json
import sys
from functools import partial
from pathlib import Path

import torch
from speed import interleaved_medians, timed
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


def plain_network(n_features):
    torch.manual_seed(0)
    hidden = [layer for n in (n_features, 300, 300) for layer in (nn.Linear(n, 300), nn.ReLU())]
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


def model_and_malware(X, y, n_samples):
    """Train a network briefly, and return it with malicious samples and their labels."""
    module = plain_network(X.shape[1])
    plain_epoch(module, X[:2048], y[:2048])
    return module.eval(), dense_rows(X[y == 1][:n_samples], CPU), torch.ones(n_samples)


def rfgsm(X, y, names):
    module, x, labels = model_and_malware(X, y, 64)
    mean_drop = torch.no_grad()(lambda z: float((module(x).diff() - module(z).diff()).mean()))
    bfloat16 = uses_bfloat16("auto", CPU)
    square = torch.rand(2000, 2000).to(torch.bfloat16 if bfloat16 else torch.float32)
    (ours, our_drop), (reference, reference_drop), (matmul_seconds, _) = interleaved_medians(
        timed(lambda: mean_drop(RFGSM()(module, x, labels, "add").inputs)),
        timed(lambda: mean_drop(plain_rfgsm(module, x))),
        timed(lambda: (square @ square).numel()),
        repeats=5,
    )
    # Each of the 50 steps multiplies 64 samples by every weight, forwards and backwards.
    matmul_limit = (
        matmul_seconds / 2000**3 * 50 * 2 * 64 * sum(p.numel() for p in module.parameters())
    )
    print(f"RFGSM: {ours:.2f} s (bfloat16: {bfloat16}); plain autograd: {reference:.2f} s")
    print(f"RFGSM is {reference / ours:.2f} times as fast as plain autograd.")
    print(f"It lowers the score {our_drop / reference_drop:.3f} times as much.")
    print(f"At the speed of a square matrix product, its products would take {matmul_limit:.2f} s.")


def group(X, y, names):
    """Time GreedyByGroup with and without its incremental computation of the first layer.

    It is the same search either way, so both runs try the same candidates.
    """
    module, x, labels = model_and_malware(X, y, 1)
    attack = GreedyByGroup(rounds=2)

    def lowest_score():
        return float(attack(module, x, labels, THREAT, names).scores)

    def whole_network():
        first_layer = ModuleGradients._first_layer
        ModuleGradients._first_layer = None
        try:
            return lowest_score()
        finally:
            ModuleGradients._first_layer = first_layer

    (ours, our_score), (reference, reference_score) = interleaved_medians(
        timed(lowest_score), timed(whole_network)
    )
    print(f"GreedyByGroup: {ours:.2f} s; with full forward passes: {reference:.1f} s")
    print(f"It is {reference / ours:.1f} times as fast as with full forward passes.")
    print(f"The lowest scores, which should agree, are {our_score:.3f} and {reference_score:.3f}.")


def adversarial(X, y, names):
    epochs = (partial(our_epoch, m, X[:256], y[:256], names) for m in ("adversarial", "additive"))
    (adversarial_seconds, _), (additive, _) = interleaved_medians(*map(timed, epochs))
    print(f"256 samples: adversarial {adversarial_seconds:.2f} s, additive {additive:.2f} s")
    ratio = adversarial_seconds / additive
    print(f"An adversarial epoch takes {ratio:.2f} times as long as an additive one.")


def natural(X, y, names):
    (ours, _), (reference, _), (fused, _) = interleaved_medians(
        timed(lambda: our_epoch("natural", X, y, names)),
        timed(lambda: plain_epoch(plain_network(len(names)), X, y)),
        timed(lambda: plain_epoch(plain_network(len(names)), X, y, fused=True)),
    )
    print(f"A natural epoch of {len(y)} samples takes {ours:.2f} s. That is:")
    print(f"  {reference / ours:.2f} times as fast as dense batches ({reference:.2f} s)")
    print(f"  {fused / ours:.2f} times as fast as dense batches with fused Adam ({fused:.2f} s)")


if __name__ == "__main__":
    benchmarks = {job.__name__: job for job in (rfgsm, group, adversarial, natural)}
    if len(sys.argv) != 4 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    table = unswayed.read_table(sys.argv[2])
    names = json.loads(gzip.decompress(Path(sys.argv[3]).read_bytes()))
    benchmarks[sys.argv[1]](merge_columns(table, str, index_map(names)), table.y, names)
