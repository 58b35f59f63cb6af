"""Each attack as its paper states it: one row at a time, on the whole network, without budgets.

`groups` lists the columns of each swap group, and every feature may be added.
"""

from itertools import product

import torch


def score(module, row):
    return float(module(row[None]).detach().diff())


def gradient(module, row):
    row = row.clone().requires_grad_()
    return torch.autograd.grad(module(row[None]).diff().sum(), row)[0]


def lowest(module, rows):
    return min(rows, key=lambda row: score(module, row))


def fgsm(module, x, thresholds, steps=50, step_size=0.02, project=False):
    z = x
    for _ in range(steps):
        z = (z - step_size * gradient(module, z).sign()).clamp(max=1).maximum(x * project)
    return lowest(module, [x, (z > thresholds).to(x).maximum(x)])


def bit_ascent(module, x, one_bit):
    seen = [x]
    for _ in range(50):
        z, g = seen[-1].clone(), gradient(module, seen[-1])
        gains = {j: (2 * z[j] - 1) * g[j] for j in range(len(x)) if not x[j]}
        least = max(gains.values(), default=0) if one_bit else g.norm() / len(x) ** 0.5
        for j, gain in gains.items():
            if gain >= least and gain > 0:
                z[j] = 1 - z[j]
        seen.append(z)
    return lowest(module, seen)


def greedy_by_grad(module, x, groups, swaps, iterations=5, moves=10):
    seen = [x]
    for _ in range(iterations):
        z, g = seen[-1].clone(), gradient(module, seen[-1])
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
        seen.append(z)
    return lowest(module, seen)


def greedy_by_group(module, x, groups, thresholds, rounds=20):
    seen = [fgsm(module, x, thresholds)]
    for _ in range(rounds):
        z, combined = seen[-1], seen[-1].clone()
        for group in (group for group in groups if z[group].any()):
            spellings = filter(any, product([0, 1], repeat=len(group)))
            tried = [z.index_put([torch.tensor(group)], z.new_tensor(s)) for s in spellings]
            combined[group] = lowest(module, [z, *tried])[group]
        seen.append(combined)
    return lowest(module, seen)
