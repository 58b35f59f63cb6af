from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from unswayed.cli import shared
from unswayed.cli.tables import reads_tables
from unswayed.errors import UnswayedError

if TYPE_CHECKING:
    from unswayed.data.rows import ReadOptions


@reads_tables
def rules(
    data: shared.Tables,
    threat: Annotated[
        str | None,
        Option(metavar="T", help="The rules: add, windows-api, windows-api-paper or a TOML file."),
    ] = None,
    suggest: Annotated[
        bool,
        Option("--suggest", help="Instead, propose further swap groups as TOML. Applies nothing."),
    ] = False,
    json: shared.JsonFile = None,
    fpr: Annotated[float, Option(metavar="R", help="Where the detectors are cut.")] = 0.05,
    seed: shared.Seed = 0,
    *,
    options: "ReadOptions",
) -> None:
    """Say what each rule of a threat touches and costs on your rows."""
    from unswayed.data.readers import read_tables
    from unswayed.report.outputs import Outputs
    from unswayed.report.rules import rules_text, suggestions_toml
    from unswayed.threats import Threat
    from unswayed.workflows.rule_analysis.costs import measure_rule_costs
    from unswayed.workflows.rule_analysis.suggestions import suggest as suggest_groups

    if threat is None and not suggest:
        raise UnswayedError("Give --threat for the cost of its rules, or --suggest.")
    outputs = Outputs(json, None, inputs=[*data, *options.files, *filter(None, [threat])])
    relation = Threat() if threat is None else Threat.load(threat).as_relation()
    table, unreadable = read_tables(data, options)
    if suggest:
        outputs.write(suggest_groups(table, relation, seed), suggestions_toml)
    else:
        outputs.write(measure_rule_costs(table, relation, fpr, seed), rules_text)
    if unreadable:
        raise Exit(shared.SOME_UNREADABLE)
