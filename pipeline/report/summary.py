"""The report in words, for the terminal."""

import io
from dataclasses import astuple

from hotset.pipeline.report.comparison import Comparison
from hotset.pipeline.report.coverage import Coverage, Point
from hotset.pipeline.units import format_bytes, format_share
from hotset.schemas import layout
from hotset.schemas.errors import printable

_NO_WRAP = 10_000
_LISTS_SHOWN = 8
_MOVERS_SHOWN = 10


def headline(coverage: Coverage) -> str:
    chosen = coverage.chosen
    samples = "training samples" if coverage.split == "train" else "samples"
    size = f"{chosen.rows:,} of {coverage.total_rows:,} rows, {format_bytes(chosen.bytes)}"
    if chosen.rows == coverage.total_rows:
        return f"The budget holds every row ({size}), so 100.0% of {samples} are hot and there are no cold shards."
    rows = format_share(chosen.rows / coverage.total_rows)
    return f"{format_share(chosen.hot_samples)} of {samples} are hot, with {rows} of the rows ({size})."


def summarize(coverage: Coverage, dataset: str) -> str:
    """What a command says when it is done."""
    samples = ", ".join(f"{group.samples:,} {group.name}" for group in coverage.splits)
    lines = [f"Samples: {samples}.", headline(coverage)]
    if coverage.rejected_rows:
        lines.append(f"Skipped {coverage.rejected_rows:,} bad rows: see {dataset}/{layout.REJECTED}")
    if cut := [f"{count:,} in {name}" for name, count in coverage.cut_lists.items() if count]:
        more = f" and more in {len(cut) - _LISTS_SHOWN:,} other columns" if len(cut) > _LISTS_SHOWN else ""
        lines.append(f"Lists cut to their max_length: {', '.join(cut[:_LISTS_SHOWN])}{more}.")
    return "\n".join(map(printable, [*lines, f"Dataset: {dataset}", f"Report:  {dataset}/{layout.COVERAGE_HTML}"]))


def gist(coverage: Coverage, dataset: str) -> str:
    """What `hotset report` prints."""
    budgets = {"half": coverage.half_budget, "chosen": coverage.chosen, "twice": coverage.double_budget}
    sections = [
        _table(
            ["budget", "rows", "size", "hot samples", "hot lookups"],
            [[name, *_point(point)] for name, point in budgets.items() if point],
        ),
        _table(
            ["split", "samples", "hot", "hot, unseen as cold"],
            [
                [g.name, f"{g.samples:,}", format_share(g.hot_share), format_share(g.hot_share_without_unseen)]
                for g in coverage.splits
            ],
        ),
    ]
    if coldest := sorted((t for t in coverage.tables if t.cold_samples), key=lambda table: table.hit_rate)[:5]:
        rows = [[printable(t.name), f"{t.rows:,}", f"{t.hot_rows:,}", format_share(t.hit_rate)] for t in coldest]
        sections.append(_table(["coldest tables", "rows", "hot rows", "hit rate"], rows))
    if found := coverage.calibration:
        sections.append(
            f"FAE estimated {found.estimate:,} ± {found.margin:,} hot rows; exactly there are {found.exact:,}."
        )
    return "\n\n".join([*sections, summarize(coverage, dataset)])


def changes(comparison: Comparison, dataset: str, other: str) -> str:
    """What `hotset report --against` prints."""
    reports = [(other, comparison.before), (dataset, comparison.now)]
    sizes = _table(
        ["dataset", "rows", "hot rows", "hot size", "hot samples", "hot lookups"],
        [[printable(name), f"{report.total_rows:,}", *_point(report.chosen)] for name, report in reports],
    )
    moved = sorted(
        (table for table in comparison.tables if any(astuple(table)[1:])),
        key=lambda table: (-table.entered - table.left, -table.new - table.vanished),
    )
    total = comparison.total
    rows = [[printable(table.name), *(f"{n:,}" for n in astuple(table)[1:])] for table in moved[:_MOVERS_SHOWN]]
    movers = _table(["tables that moved most", "new", "vanished", "dropped", "entered hot set", "left hot set"], rows)
    before, now = (format_share(report.chosen.hot_samples) for _, report in reports)
    totals = (
        f"Hot samples went from {before} to {now}.\n"
        f"{total.new:,} values are new. {total.vanished:,} vanished from training, and {total.dropped:,} lost their "
        f"rows.\n{total.entered:,} rows entered the hot set, and {total.left:,} left it."
    )
    return "\n\n".join([sizes, movers, totals] if moved else [sizes, totals])


def _point(point: Point) -> list[str]:
    return [f"{point.rows:,}", format_bytes(point.bytes), *map(format_share, (point.hot_samples, point.hot_lookups))]


def _table(header: list[str], rows: list[list[str]]) -> str:
    """Plain text, whatever the terminal: names from a log are never taken for markup, nor wrapped."""
    from rich.console import Console  # here, so that commands that print no table start sooner
    from rich.table import Column, Table

    columns = [Column(header[0]), *(Column(name, justify="right") for name in header[1:])]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    text = io.StringIO()
    Console(file=text, width=_NO_WRAP, color_system=None, markup=False, emoji=False, force_jupyter=False).print(table)
    return text.getvalue().rstrip("\n")
