"""Neural networks, which are all trained by the same loop. These modules need PyTorch.

`loop` minimises an `objective`, resumes from a `checkpoint`, and can be `distributed` over several
processes. The subpackages supply the batches and the objectives for the two kinds of threat:
`discrete` for sparse 0/1 features, and `lp` for dense inputs under an Lp-ball threat.
"""
