"""Harmless programs with the imports of synthetic rows, so that the tests' detector flags some."""

from support.pe_fixture import build_pe
from unswayed.workflows.synthetic import synthetic_rows


def synthetic_programs(count, seed):
    return [
        build_pe([(dll, [name]) for dll, name in (each.split(":") for each in row.features)])
        for row in synthetic_rows(count, seed)
    ]
