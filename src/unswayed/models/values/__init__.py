"""The intermediate representation of a model whose inputs are numbers, categories or missing.

Start with `model.py`. A `ValueModel` combines members. Each member is a `Preprocessor`, which turns
samples into numbers, followed by trees, an additive model or a ReLU network on those numbers.
"""
