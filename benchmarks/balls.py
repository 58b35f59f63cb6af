"""TRADES and the attacks within a ball, each beside its peer in the same run.

python benchmarks/balls.py step MODEL MNIST.npz       one training step, beside plain autograd
python benchmarks/balls.py attacks MODEL MNIST.npz    our attacks, beside Foolbox's
python benchmarks/balls.py accuracy MODEL MNIST.npz   clean and under PGD-40, on all test images
python benchmarks/balls.py networks CIFAR.npz         a few batches of each residual network
"""

import sys
import time
import warnings
from copy import deepcopy
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch
from networks import timed
from speed import in_turn
from torch.nn import functional

import unswayed
from unswayed.attacks import FGSM, LBFGS, MIFGSM, PGD, AutoPGD, Square
from unswayed.data.images import read_images
from unswayed.trades import trades_loss, trades_perturbation
from unswayed.util.torch import uses_bfloat16

SEARCH = {"step_size": 0.01, "epsilon": 0.3, "perturb_steps": 40}


def load_images(path, role, rows=None):
    images = read_images([Path(path)], role, unswayed.Threat.load("linf:0.1").ball)[:rows]
    return torch.from_numpy(images.float_pixels()), torch.from_numpy(images.y)


def kl(model, x, other):
    log_q, log_p = model(other).log_softmax(1), model(x).log_softmax(1)
    return functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)


def plain_search(model, x, step_size, epsilon, perturb_steps):
    model.eval()
    point = x + 0.001 * torch.randn_like(x)
    for _ in range(perturb_steps):
        point.requires_grad_()
        [gradient] = torch.autograd.grad(kl(model, x, point), point)
        point = (point.detach() + step_size * gradient.sign()).clamp(x - epsilon, x + epsilon)
        point = point.clamp(0, 1)
    return point


def plain_loss(model, x, y, optimizer, **search):
    moved = plain_search(model, x, **search)
    model.train()
    optimizer.zero_grad()
    return functional.cross_entropy(model(x), y) + kl(model, x, moved)


def step(model_path, data):
    model, (x, y) = unswayed.load(model_path).network, load_images(data, "train", 128)

    def one_step(loss):
        module = deepcopy(model).train()
        optimizer = torch.optim.SGD(module.parameters(), 0.01, 0.9)
        loss(module, x, y, optimizer, **SEARCH).backward()
        optimizer.step()

    jobs = (timed(lambda loss=loss: one_step(loss)) for loss in (trades_loss, plain_loss))
    (ours, _), (peer, _) = in_turn(*jobs)
    bfloat16 = uses_bfloat16("auto", x.device)
    print(f"{ours:.2f} s, plain autograd {peer:.2f} s: {peer / ours:.2f}; bfloat16: {bfloat16}")
    searches = {
        "ours": lambda: trades_perturbation(model, x, **SEARCH),
        "plain": lambda: plain_search(model, x, **SEARCH),
    }
    for name, search in searches.items():
        torch.manual_seed(0)  # both start from the same noise
        found = torch.stack([kl(model, x, search()).detach() for _ in range(4)])
        print(f"divergence found, {name}: {found.mean():.4f} ± {found.std():.4f}")


def attacks(model_path, data):
    """Radii beyond the model's own, where enough images fall to tell attacks apart."""
    import foolbox
    from foolbox import attacks as theirs

    model, (x, y) = unswayed.load(model_path).requires_grad_(False), load_images(data, "test", 256)
    wrapped, equal = foolbox.PyTorchModel(model, (0, 1)), {"steps": 40, "rel_stepsize": 2.5 / 40}
    momentum = theirs.LinfMomentumIterativeFastGradientMethod(steps=10, rel_stepsize=0.25)
    pairs = [
        ("linf:0.32", FGSM(), theirs.FGSM()),
        ("l2:4", FGSM(), theirs.FGM()),
        ("linf:0.32", PGD(), theirs.LinfPGD(**equal)),
        ("l2:4", PGD(), theirs.L2PGD(**equal)),
        ("l2:4", PGD(random_start=False), theirs.L2PGD(**equal, random_start=False)),
        ("linf:0.32", MIFGSM(), momentum),
        ("linf:0.32", AutoPGD(40), theirs.LinfPGD(**equal)),
        ("l2:4", AutoPGD(40), theirs.L2PGD(**equal)),
        ("l2:4", LBFGS(20, 2), theirs.L2CarliniWagnerAttack(2, 20, 0.1, 0, 10, False)),
        ("linf:0.32", Square(100), theirs.LinfRepeatedAdditiveUniformNoiseAttack(repeats=100)),
    ]
    for threat, ours, peer in pairs:
        seeds = count()

        def run_ours(ours=ours, threat=threat, seeds=seeds):
            attack = replace(ours, seed=next(seeds)) if hasattr(ours, "seed") else ours
            return int((attack(model, x, y, threat).scores <= 0).sum())

        def run_peer(peer=peer, threat=threat):
            return int(peer(wrapped, x, y, epsilons=float(threat.split(":")[1]))[2].sum())

        torch.manual_seed(0)
        (a, lost), (b, peer_lost) = in_turn(timed(run_ours), timed(run_peer))
        print(
            f"{threat} {type(ours).__name__}: {lost} of {len(y)} in {a:.2f} s; "
            f"{type(peer).__name__}: {peer_lost} in {b:.2f} s; {b / a:.2f} times its rate"
        )


def accuracy(model_path, data):
    model, (x, y) = unswayed.load(model_path), load_images(data, "test")
    for size in 0.01, None:
        result = PGD(40, size)(model, x, y, model.threat)
        clean, robust = ((v > 0).double().mean() for v in (result.clean_scores, result.scores))
        print(f"{len(y)} images: {clean:.2%} clean, {robust:.2%} under PGD-40 with step {size}")


def networks(data):
    """The same 16 images in every step, so that the loss can be seen to fall."""
    x, y = load_images(data, "train", 16)
    for name in "resnet18", "wrn-34-10":
        torch.manual_seed(0)
        module, losses = unswayed.make_network(name, x.shape[1:], 10), []
        optimizer, start = torch.optim.SGD(module.parameters(), 0.01, 0.9), time.perf_counter()
        for _ in range(5):
            loss = trades_loss(module, x, y, optimizer, 0.02, perturb_steps=2, beta=6)
            loss.backward()
            optimizer.step()
            losses.append(f"{loss.item():.2f}")
        print(f"{name}: losses {', '.join(losses)} in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    benchmarks = {job.__name__: job for job in (step, attacks, accuracy, networks)}
    if len(sys.argv) < 3 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    benchmarks[sys.argv[1]](*sys.argv[2:])
