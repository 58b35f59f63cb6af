"""Adapting scikit-learn pipelines that take raw text.

Start with `dispatch.adapt_text`. `samples` reads the texts, and `frames` finds a DataFrame's text
column. `scoring` calls the model, `vectorizers` and `convert` convert it, and `describe` tests that
conversion.
"""
