"""The flags and help of `unswayed rules`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from unswayed.cli import exit_status, shared
from unswayed.cli.help_format import Heading
from unswayed.cli.tables import reads_tables
from unswayed.errors import UnswayedError

if TYPE_CHECKING:
    from unswayed.data.options import ReadOptions

EXAMPLES = """
unswayed rules rows.jsonl --threat threat.toml
unswayed rules rows.jsonl --suggest > guesses.toml
"""


@reads_tables
def rules(
    data: Annotated[
        list[Path], Argument(metavar="DATA", help=f"Labelled tables. {shared.FORMATS}")
    ],
    threat: Annotated[
        str | None,
        Option(
            metavar="THREAT",
            help=f"The threat whose rules to measure: {shared.DISCRETE_THREATS}",
            rich_help_panel=Heading.THREAT,
        ),
    ] = None,
    suggest: Annotated[
        bool,
        Option(
            "--suggest",
            help="Instead of measuring, guess groups of feature names that an attacker could "
            "swap, and print them as TOML for you to review. Groups that --threat already "
            "has are left out.",
            rich_help_panel=Heading.THREAT,
        ),
    ] = False,
    json: shared.JsonFile = None,
    fpr: Annotated[
        float,
        Option(
            metavar="RATE",
            help="The false-positive rate at which the detectors are compared.",
            rich_help_panel=Heading.THRESHOLD,
        ),
    ] = 0.05,
    seed: shared.Seed = 0,
    numeric: shared.Numeric = None,
    *,
    options: "ReadOptions",
) -> None:
    """Measure how much detection each rule of a threat costs.

    Use this while you write a threat, because every change that it allows makes malware harder to
    certify. The command trains a certified detector with and without each rule. It also finds the
    malicious samples that an attacker can make identical to benign ones.
    """
    from unswayed.workflows.rule_analysis.command import analyze_rules

    if threat is None and not suggest:
        raise UnswayedError(
            "Give --threat to measure what its rules cost, or --suggest to look for swap groups."
        )
    n_unreadable = analyze_rules(
        data,
        options,
        threat_spec=threat,
        wants_suggestions=suggest,
        json=json,
        fpr=fpr,
        seed=seed,
        numeric=numeric or [],
    )
    if n_unreadable:
        raise Exit(exit_status.SOME_UNREADABLE)
