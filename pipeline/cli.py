"""The `hotset` command. Each option is the keyword argument of the same name in `hotset.pipeline`."""

import dataclasses
import importlib.metadata
import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hotset import pipeline
from hotset.pipeline import policies
from hotset.pipeline.report.summary import changes, fitting, gist, summarize
from hotset.pipeline.runtime import process
from hotset.pipeline.settings import DEFAULT_BUDGET, DEFAULT_HOLDOUT
from hotset.schemas.errors import HotsetError, SettingsError, printable
from hotset.schemas.memory import OPTIMIZERS, PLACEMENTS, PRECISIONS, RECIPES, SKIP_MODES, Options
from hotset.schemas.models import PRESETS
from hotset.schemas.options import flag, parse_widths


def _example(*commands: str) -> str:
    return "\n\n".join(["Example:", *commands])


def _option(panel: str, metavar: str, text: str, default: str | bool = True) -> Any:
    """`default` is for a default of None: what that comes to. Rich would take `[default: ...]` in `text` for markup."""
    return Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=default)


def _of_fit(metavar: str, text: str, default: str | bool = True) -> Any:
    return _option("With --gpu-memory, as for hotset-train fit", metavar, text, default)


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    epilog=_example("hotset synth --rows 200000 --out demo.tsv", "hotset preprocess demo.tsv --out demo"),
)

Dataset = Annotated[str, Argument(metavar="DATASET", help="A dataset's folder or URL.")]
Inputs = Annotated[list[str], Argument(metavar="INPUT", help="Log files, folders, globs or URLs.")]
Out = Annotated[str, Option(metavar="FOLDER", help="Where to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote to --out.")]
Seed = Annotated[int, Option(metavar="N", help="Seeds what is drawn at random.")]

_HOT_BUDGET = "GPU memory for hot rows' weights, or a share of all rows, such as 6.8%."
TargetHotShare = Annotated[
    float | None, _option("Hot set", "SHARE", "Instead, the smallest budget that makes this share of samples hot.")
]

OnBadRow = Annotated[str, _option("Bad rows", "error|skip", "`skip` saves them, with their reasons, in the report.")]
MaxBadShare = Annotated[str | None, _option("Bad rows", "SHARE", "Fail if `skip` would set aside more, such as 0.01.")]
PadShortRows = Annotated[
    bool,
    Option("--pad-short-rows", help="Fields that a line lacks at its end are missing.", rich_help_panel="Bad rows"),
]

Workers = Annotated[int | None, _option("Resources", "N", "Threads.", "one for each core")]
Memory = Annotated[str | None, _option("Resources", "SIZE", "A cap for the whole run.", "3/4 of what there is")]
Scheduler = Annotated[str | None, _option("Resources", "ADDRESS", "Run on this Dask scheduler's workers.")]
Scratch = Annotated[str | None, _option("Resources", "FOLDER", "Where to keep work in progress.", "beside --out")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"hotset {importlib.metadata.version('hotset')}")
        raise typer.Exit


@app.callback()
def hotset(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Click logs to hot and cold Parquet shards."""


@app.command(epilog=_example("hotset preprocess train.txt --hot-budget 256MiB --out criteo"))
def preprocess(
    context: typer.Context,
    inputs: Inputs,
    out: Out,
    schema: Annotated[
        str | None,
        Option(metavar="NAME|FILE.toml", help="criteo, criteo-encoded, avazu or your own.", show_default="criteo"),
    ] = None,
    hot_budget: Annotated[str | None, _option("Hot set", "SIZE|SHARE", _HOT_BUDGET, DEFAULT_BUDGET)] = None,
    target_hot_share: TargetHotShare = None,
    embedding_dim: Annotated[int, _option("Hot set", "N", "A row takes 4 bytes for each dimension.")] = 16,
    selection: Annotated[
        str, _option("Hot set", "POLICY", f"How hot rows are picked: {', '.join(policies.names())}.")
    ] = policies.DEFAULT,
    holdout: Annotated[
        str | None,
        _option("Splits", "SHARE|PATH", "A share, or a file, to halve into validation and test.", DEFAULT_HOLDOUT),
    ] = None,
    holdout_by: Annotated[
        str, _option("Splits", "tail|random|COLUMN", "Which share: COLUMN holds out the latest by that kept column.")
    ] = "tail",
    validation: Annotated[list[str] | None, _option("Splits", "PATH", "The validation split's own files.")] = None,
    test: Annotated[list[str] | None, _option("Splits", "PATH", "The test split's own files.")] = None,
    extends: Annotated[
        str | None, _option("Vocabulary", "OLD", "Keep every value of this dataset, and use its schema.")
    ] = None,
    min_count: Annotated[int, _option("Vocabulary", "N", "Rarer values share the unseen id.")] = 1,
    max_table_rows: Annotated[int | None, _option("Vocabulary", "N", "So do a table's rarest, beyond N rows.")] = None,
    on_bad_row: OnBadRow = "error",
    max_bad_share: MaxBadShare = None,
    pad_short_rows: PadShortRows = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    workers: Workers = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
    scratch: Scratch = None,
) -> None:
    """Turn raw logs into a dataset of hot and cold shards."""
    context.params |= {"validation": validation or None, "test": test or None}
    pipeline.preprocess(**context.params, progress=True)
    _summarize(out)


@app.command(
    epilog=_example(
        "hotset report criteo", "hotset report criteo --gpu-memory 24GiB", "hotset report week2 --against week1"
    )
)
def report(
    context: typer.Context,
    dataset: Dataset,
    against: Annotated[
        str | None, Option(metavar="OTHER", help="Instead, tell what changed since this dataset.")
    ] = None,
    gpu_memory: Annotated[
        str | None, Option(metavar="SIZE", help="Instead, find the largest hot set that trains on such a GPU.")
    ] = None,
    recipe: Annotated[str | None, _of_fit("NAME", f"One of {', '.join(RECIPES)}.", "robust")] = None,
    model: Annotated[str | None, _of_fit("NAME", f"One of {', '.join(PRESETS)}.", "the recipe's")] = None,
    embedding_dim: Annotated[int | None, _of_fit("N", "Of every table.", "the model's")] = None,
    bottom: Annotated[str | None, _of_fit("WIDTHS", "The bottom MLP's hidden widths, such as 512,256.")] = None,
    top: Annotated[str | None, _of_fit("WIDTHS", "The top MLP's hidden widths.")] = None,
    top_vectors: Annotated[bool | None, _of_fit("", "Give the top MLP the vectors too.", "the model's")] = None,
    optimizer: Annotated[str, _of_fit("NAME", f"One of {', '.join(OPTIMIZERS)}.")] = Options.optimizer,
    weight_decay: Annotated[float, _of_fit("X", "Above 0, each row takes four bytes more.")] = Options.weight_decay,
    batch_size: Annotated[int | None, _of_fit("N", "Samples in a step, for each rank.", "by the log's size")] = None,
    skip: Annotated[str | None, _of_fit("MODE", f"One of {', '.join(SKIP_MODES)}.", "stale; tbsm, hybrid: off")] = None,
    placement: Annotated[str, _of_fit("NAME", f"One of {', '.join(PLACEMENTS)}.")] = Options.placement,
    precision: Annotated[str, _of_fit("NAME", f"One of {', '.join(PRECISIONS)}.")] = Options.precision,
    staging_rows: Annotated[int, _of_fit("N", "Cold rows on the device at once.")] = Options.staging_rows,
    cold_storage: Annotated[str | None, _of_fit("FOLDER", "Keep the host's rows on disk.")] = None,
    ranks: Annotated[int, _of_fit("N", "The GPUs that torchrun is to train on.")] = Options.ranks,
    workers: Workers = None,
    memory: Memory = None,
) -> None:
    """Print the gist of a dataset's coverage report."""
    name = dataset.rstrip("/")
    of_fit = {field.name: context.params[field.name] for field in dataclasses.fields(Options)}
    if gpu_memory is not None and against is not None:
        raise SettingsError("Give --against or --gpu-memory, not both.")
    if gpu_memory is None and (given := [option for option in of_fit if _is_given(context, option)]):
        raise SettingsError(f"{flag(given[0])} tells --gpu-memory how you train. Give that too, such as 24GiB.")
    if gpu_memory is not None:
        of_fit |= {"bottom": parse_widths("--bottom", bottom), "top": parse_widths("--top", top)}
        print(fitting(pipeline.plan(dataset, gpu_memory, **of_fit), pipeline.Coverage.load(dataset), name))
    elif against is not None:
        comparison = pipeline.compare(dataset, against, workers=workers, memory=memory, progress=True)
        print(changes(comparison, name, against.rstrip("/")))
    else:
        print(gist(pipeline.Coverage.load(dataset), name))


@app.command(epilog=_example("hotset verify criteo"))
def verify(dataset: Dataset, workers: Workers = None, memory: Memory = None) -> None:
    """Check a dataset from its files alone, and name each fault."""
    if faults := pipeline.verify(dataset, workers=workers, memory=memory, progress=True):
        raise HotsetError(f"{dataset} has {len(faults)} fault{'s' * (len(faults) > 1)}.", *faults)
    print(f"{printable(dataset)} is sound: checksums, ids, samples, counts and the report's figures all agree.")


@app.command(epilog=_example("hotset rebudget criteo --hot-budget 64MiB --out criteo-64MiB"))
def rebudget(
    context: typer.Context,
    dataset: Dataset,
    out: Out,
    hot_budget: Annotated[str | None, _option("Hot set", "SIZE|SHARE", _HOT_BUDGET)] = None,
    target_hot_share: TargetHotShare = None,
    embedding_dim: Annotated[int | None, _option("Hot set", "N", "Turns bytes into rows.", "the dataset's")] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
    scratch: Scratch = None,
) -> None:
    """Make a dataset with another hot set and the same ids, without the raw logs."""
    pipeline.rebudget(**context.params, progress=True)
    _summarize(out)


@app.command(epilog=_example("hotset apply criteo test.txt --out criteo-test"))
def apply(
    context: typer.Context,
    dataset: Dataset,
    inputs: Inputs,
    out: Out,
    split: Annotated[str, Option(metavar="train|validation|test", help="The split that the logs become.")] = "test",
    on_bad_row: OnBadRow = "error",
    max_bad_share: MaxBadShare = None,
    pad_short_rows: PadShortRows = False,
    overwrite: Overwrite = False,
    workers: Workers = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
    scratch: Scratch = None,
) -> None:
    """Encode new logs, labelled or not, with a dataset's vocabulary and hot set."""
    pipeline.apply(**context.params, progress=True)
    _summarize(out)


@app.command(epilog=_example("hotset export criteo --format torchrec --out criteo-npy"))
def export(
    dataset: Dataset,
    out: Out,
    format: Annotated[str, Option(metavar="torchrec|dlrm|hugectr", help="Whose files to write.")],
) -> None:
    """Write a dataset as the files that another trainer takes."""
    print(*pipeline.export(dataset, out, format=format), sep="\n")


@app.command(epilog=_example("hotset schema clicks.csv --label clicked > schema.toml"))
def schema(
    inputs: Inputs,
    label: Annotated[str | None, Option(metavar="NAME", help="The column that holds the label.")] = None,
) -> None:
    """Print a draft schema from a log's first rows, with a comment on each guess."""
    sys.stdout.buffer.write(pipeline.schema(inputs, label=label).encode())  # TOML is UTF-8 in any locale


@app.command(epilog=_example("hotset sequences UserBehavior.csv --schema taobao --out taobao"))
def sequences(
    context: typer.Context,
    events: Annotated[list[str], Argument(metavar="EVENTS", help="Logs of events: files, folders, globs or URLs.")],
    out: Out,
    schema: Annotated[str, Option(metavar="NAME|FILE.toml", help="taobao, or your own without a label.")] = "taobao",
    user: Annotated[str, _option("Events", "COLUMN", "Whose event it is.")] = "user",
    item: Annotated[str, _option("Events", "COLUMN", "What the event is about.")] = "item",
    time: Annotated[str, _option("Events", "COLUMN", "The kept column that orders a user's events.")] = "time",
    length: Annotated[int, _option("Events", "N", "A history holds the last N events.")] = 20,
    holdout: Annotated[
        str | None, _option("Splits", "SHARE", "The latest targets, halved into validation and test.", DEFAULT_HOLDOUT)
    ] = None,
    holdout_by: Annotated[
        str, _option("Splits", "time|user", "`user` holds out each user's last two targets instead.")
    ] = "time",
    seed: Seed = 0,
    on_bad_row: OnBadRow = "error",
    max_bad_share: MaxBadShare = None,
    pad_short_rows: PadShortRows = False,
    overwrite: Overwrite = False,
    workers: Workers = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
    scratch: Scratch = None,
) -> None:
    """Turn logs of events into labelled samples with histories, for `preprocess`."""
    made = pipeline.sequences(**context.params, progress=True)
    counts = ", ".join(f"{count:,} {split}" for split, count in made.samples.items())
    print(f"{printable(out)} holds {counts} samples, half of them false. To make a dataset of them:")
    print(printable(made.preprocess_command(out)))


@app.command(epilog=_example("hotset synth --rows 200000 --out demo.tsv"))
def synth(
    rows: Annotated[int, Option(metavar="N", help="How many lines.")],
    out: Annotated[str, Option(metavar="FILE", help="Gzipped if it ends in .gz.")],
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Generate a log in the shape of Criteo's Kaggle data."""
    pipeline.synth(out, rows=rows, seed=seed, overwrite=overwrite)
    print(f"Wrote {rows:,} generated rows to {printable(out)}")


def _is_given(context: typer.Context, option: str) -> bool:
    source = context.get_parameter_source(option)
    return source is not None and source.name != "DEFAULT"


def _summarize(out: str) -> None:
    print(summarize(pipeline.Coverage.load(out), out.rstrip("/")))


def main() -> None:
    process.tune()
    try:
        app(prog_name="hotset")
    except (HotsetError, OSError) as error:
        sys.exit(f"hotset: {error}")
