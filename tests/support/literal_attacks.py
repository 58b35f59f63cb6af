"""Reference versions of the discrete attacks, written as their papers state them.

They are slow and simple: each takes one sample `x`, runs the whole network, and knows no budgets.
Every feature may be added, and `groups` lists the columns of each swap group. As in the papers, `z`
is the perturbed sample and `g` is the gradient there.
"""

from itertools import product

import torch


def score(module, row):
    return float(module(row[None]).detach().diff())


def gradient(module, row):
    row = row.clone().requires_grad_()
    return torch.autograd.grad(module(row[None]).diff().sum(), row)[0]


def lowest(module, rows):
    """Return the first of the rows that have the lowest score."""
    return min(rows, key=lambda row: score(module, row))


def fgsm(module, x, thresholds, steps=50, step_size=0.02, project=False):
    """Run RFGSM if `thresholds` are random, or DFGSM if they are one half."""
    z = x
    for _ in range(steps):
        z = (z - step_size * gradient(module, z).sign()).clamp(max=1).maximum(x * project)
    return lowest(module, [x, (z > thresholds).to(x).maximum(x)])


def bit_ascent(module, x, one_bit):
    """Run BCA if `one_bit` is set, and otherwise BGA."""
    iterates = [x]
    for _ in range(50):
        z = iterates[-1].clone()
        g = gradient(module, z)
        gains = {j: (2 * z[j] - 1) * g[j] for j in range(len(x)) if not x[j]}
        min_gain = max(gains.values(), default=0) if one_bit else g.norm() / len(x) ** 0.5
        for j, gain in gains.items():
            if gain >= min_gain and gain > 0:
                z[j] = 1 - z[j]
        iterates.append(z)
    return lowest(module, iterates)


def greedy_by_grad(module, x, groups, swaps, iterations=5, moves=10):
    """Run Algorithm 2 of Wang et al. An option is (gain, group, column off, column on)."""
    iterates = [x]
    for _ in range(iterations):
        z = iterates[-1].clone()
        g = gradient(module, z)
        options = []
        for group in groups:
            for j in group:
                cost = g[j] * (1 - z[j])
                options.append((-cost, group, None, j))
                options += [(g[i] - cost, group, i, j) for i in group if swaps and z[i] and i != j]
        used = []
        for gain, group, off, on in sorted(options, key=lambda option: -option[0]):
            if gain > 0 and group not in used and len(used) < moves:
                used.append(group)
                z[on] = 1
                if off is not None:
                    z[off] = 0
        iterates.append(z)
    return lowest(module, iterates)


def greedy_by_group(module, x, groups, thresholds, rounds=20):
    """Run Algorithm 1 of Wang et al., trying every non-empty subset of each group."""
    iterates = [fgsm(module, x, thresholds)]
    for _ in range(rounds):
        z = iterates[-1]
        combined = z.clone()
        for group in (group for group in groups if z[group].any()):
            subsets = filter(any, product([0, 1], repeat=len(group)))
            tried = [z.index_put([torch.tensor(group)], z.new_tensor(s)) for s in subsets]
            combined[group] = lowest(module, [z, *tried])[group]
        iterates.append(combined)
    return lowest(module, iterates)
