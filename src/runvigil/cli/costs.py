"""`runvigil costs`."""

from dataclasses import replace

import click

from runvigil._index.groups import GROUPING_NAMES, parse_groupings
from runvigil._model.reasons import EXPLANATIONS
from runvigil._reports.costs import cost_report, for_bill, grouped_costs, itemized_runs
from runvigil._reports.json_output import costs_document
from runvigil._text import encodable
from runvigil.cli import CommandError
from runvigil.cli.render import console
from runvigil.cli.render.costs import render_grouped, render_itemized
from runvigil.cli.reporting import ReportRequest, limit_option, report_options


@click.command()
@click.argument("of_session", metavar="[SESSION]", required=False)
@click.option(
    "--by",
    "groupings",
    metavar="WHAT",
    multiple=True,
    help=f"Add up by {', '.join(GROUPING_NAMES)}. Repeatable.  [default without a session: model]",
)
@limit_option
@report_options
def command(request: ReportRequest, of_session: str | None, groupings: tuple[str, ...], limit: int | None) -> None:
    """Show the bill: a line a call for one SESSION, or totals by model, agent, label, month and more."""
    by = parse_groupings("--by", groupings)
    if of_session is not None and request.run_filter.session not in (None, of_session):
        raise CommandError("SESSION and --session name different sessions; give one of them")
    limit = request.limit(limit)
    with request.open() as (index, run_filter):
        if of_session is not None:
            run_filter = replace(run_filter, session=encodable(of_session))
        if request.as_json:
            document = costs_document(index, run_filter, by, limit)
            console.print_json(document)
            console.note_if_cut(len(document["runs"]), document["runCount"], "runs")
            return
        if not by and run_filter.session is None:
            by = ("model",)
        report = cost_report(index, run_filter, by)
        if not report.run_count and not report.outside_runs.calls:
            console.print_paragraph(request.explain_no_runs(index, for_bill(run_filter)))
            if report.lost_until is not None:
                console.print_paragraph(str(EXPLANATIONS["expired"]))
        elif not by:
            runs = itemized_runs(index, run_filter, limit)
            console.print_lines(render_itemized(report, runs))
            console.note_if_cut(len(runs), report.run_count, "runs")
        else:
            grouped = grouped_costs(index, run_filter, report, by, limit)
            console.print_lines(render_grouped(report, grouped))
