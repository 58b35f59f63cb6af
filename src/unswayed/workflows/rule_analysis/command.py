"""The work of `unswayed rules`: read the tables, run one of the two analyses, and write it out."""

from collections.abc import Sequence
from pathlib import Path

from unswayed.data.options import ReadOptions
from unswayed.data.readers import read_tables
from unswayed.extractors.text_column import table_of_words
from unswayed.report.outputs import Outputs
from unswayed.report.rules import rules_text, suggestions_toml
from unswayed.threats import Threat
from unswayed.workflows.rule_analysis.costs import measure_rule_costs
from unswayed.workflows.rule_analysis.suggestions import suggest_swap_groups


def analyze_rules(
    data: Sequence[Path],
    options: ReadOptions,
    *,
    threat_spec: str | None,
    wants_suggestions: bool,
    json: Path | None,
    fpr: float,
    seed: int,
    numeric: Sequence[str] = (),
) -> int:
    """Report rule costs or suggest swap groups, and return how many rows were unreadable."""
    threat_file = [threat_spec] if threat_spec else []
    outputs = Outputs(json, None, [*data, *options.files, *threat_file])
    threat = Threat() if threat_spec is None else Threat.load(threat_spec).as_relation()
    table, n_unreadable = read_tables(data, options)
    table = table_of_words(table)
    if wants_suggestions:
        outputs.write(suggest_swap_groups(table, threat, seed, numeric), suggestions_toml)
    else:
        outputs.write(measure_rule_costs(table, threat, fpr, seed, numeric), rules_text)
    return n_unreadable
