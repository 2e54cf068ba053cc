"""The `hotset-train` command. It only parses and prints; torch is imported once a command needs it."""

import json
import os
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from hotset import trainer
from hotset.schemas import HotsetError, memory
from hotset.schemas.errors import printable
from hotset.schemas.models import PRESETS
from hotset.schemas.widths import parse_widths
from hotset.trainer import settings
from hotset.trainer.settings import Settings, Skipping


def _example(*commands: str) -> str:
    return "\n\n".join(["Example:", *commands])


app = typer.Typer(
    epilog=_example("hotset-train fit criteo --out run", "hotset-train predict run criteo --out scores.parquet"),
    help="Train a DLRM or a TBSM on a hotset dataset.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Dataset = Annotated[str, typer.Argument(metavar="DATASET", help="A folder or URL made by `hotset preprocess`.")]
RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="A folder made by `hotset-train fit`.")]
Split = Annotated[str, typer.Option(metavar="train|validation|test", help="The samples to score.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda|cuda:N", help="auto is a GPU if there is one.")]
_COLD_STORAGE = "Keep the host's rows in a file there, so that tables may exceed memory."
ColdStorage = Annotated[str | None, typer.Option(metavar="FOLDER", help=_COLD_STORAGE)]


def _option(panel: str, text: str, values: str | Iterable[str] | None = None, **more: Any) -> Any:
    """`values` is a word for what it takes, or its choices."""
    metavar = values if values is None or isinstance(values, str) else "|".join(values)
    return typer.Option(help=text, rich_help_panel=panel, metavar=metavar, **more)


@app.command(
    epilog=_example(
        "hotset-train fit criteo --out run",
        "hotset-train fit terabyte --out run --model terabyte --optimizer rowwise-adagrad --cold-storage scratch",
    )
)
def fit(
    dataset: Dataset,
    out: Annotated[str, typer.Option(metavar="RUN", help="The folder for the checkpoint, log and metrics.")],
    resume: Annotated[bool, typer.Option("--resume", help="Go on from RUN's checkpoint.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run in RUN.")] = False,
    warm_start: Annotated[
        str | None, typer.Option(metavar="RUN", help="Start from a run on this dataset, or on the one that it extends.")
    ] = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Chart each check in RUN/tensorboard.")] = False,
    checkpoint_seconds: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="Least time between checkpoints.", show_default="by their cost"),
    ] = None,
    checks: Annotated[
        int, typer.Option(metavar="N", help="Stops in an epoch to validate, measure staleness and checkpoint.")
    ] = Settings.checks,
    model: Annotated[str, _option("Model", "TBSM, or a shape of DLRM.", PRESETS)] = Settings.model,
    embedding_dim: Annotated[int | None, _option("Model", "Overrides the shape's.", "N")] = None,
    bottom: Annotated[
        str | None, _option("Model", "The bottom MLP's hidden widths, such as 512,256.", "WIDTHS")
    ] = None,
    top: Annotated[str | None, _option("Model", "The top MLP's hidden widths.", "WIDTHS")] = None,
    layer_norm: Annotated[bool, _option("Model", "LayerNorm before the interaction.")] = False,
    optimizer: Annotated[str, _option("Learning", "For all weights.", settings.LEARNING_RATES)] = Settings.optimizer,
    lr: Annotated[
        float | None, _option("Learning", "Learning rate.", "RATE", show_default="0.01, with tbsm 0.05; sgd 0.3")
    ] = None,
    batch_size: Annotated[int, _option("Learning", "Samples in a step, for each rank.", "N")] = Settings.batch_size,
    epochs: Annotated[int, _option("Learning", "In all, those before a --resume included.", "N")] = Settings.epochs,
    patience: Annotated[
        int | None,
        _option("Learning", "Stop after so many checks without a better loss, and keep the best weights.", "N"),
    ] = None,
    unseen_share: Annotated[
        float | None,
        _option("Learning", "Samples whose rare ids train the unseen row.", "SHARE", show_default="0.25"),
    ] = None,
    seed: Annotated[int, _option("Learning", "For the first weights, shuffling and skipping.", "N")] = Settings.seed,
    order: Annotated[
        str | None,
        _option("Learning", "Of hot and cold samples.", settings.ORDERS, show_default="mixed; fae: adaptive"),
    ] = None,
    skip: Annotated[
        str | None,
        _option("Skipping", "What to skip.", memory.SKIP_MODES, show_default="stale; hybrid, tbsm: off"),
    ] = None,
    skip_share: Annotated[
        float, _option("Skipping", "Of the hot samples after the warm-up.", "SHARE")
    ] = Skipping.share,
    skip_rule: Annotated[str, _option("Skipping", "Ours, or Slipstream's.", settings.SKIP_RULES)] = Skipping.rule,
    skip_drift: Annotated[str, _option("Skipping", "How a row's move is sized.", settings.DRIFTS)] = Skipping.drift,
    skip_alpha: Annotated[
        int | None, _option("Skipping", "Stale rows that make a sample stale.", "N", show_default="by the rule")
    ] = None,
    skip_guard: Annotated[bool, _option("Skipping", "Skip less when validation loss rises.")] = Skipping.guard,
    placement: Annotated[str, _option("Hardware", "Where rows live.", memory.PLACEMENTS)] = Settings.placement,
    device: Annotated[
        str, _option("Hardware", "auto is a GPU if there is one.", "auto|cpu|cuda|cuda:N")
    ] = Settings.device,
    precision: Annotated[str, _option("Hardware", "Of the MLPs.", memory.PRECISIONS)] = Settings.precision,
    kernels: Annotated[str, _option("Hardware", "Ours, or PyTorch's own.", settings.KERNELS)] = Settings.kernels,
    compile: Annotated[bool, _option("Hardware", "Run the model through torch.compile.")] = False,
    staging_rows: Annotated[int, _option("Hardware", "Cold rows on the device at once.", "N")] = Settings.staging_rows,
    cold_storage: Annotated[str | None, _option("Hardware", _COLD_STORAGE, "FOLDER")] = None,
) -> None:
    """Train a model, and evaluate it on the held-out splits."""
    skipping = Skipping(
        mode=skip or Settings(model=model, placement=placement).skipping.mode,
        share=skip_share,
        rule=skip_rule,
        drift=skip_drift,
        alpha=skip_alpha,
        guard=skip_guard,
    )
    chosen = Settings(
        model=model,
        embedding_dim=embedding_dim,
        bottom=parse_widths("--bottom", bottom),
        top=parse_widths("--top", top),
        layer_norm=layer_norm,
        optimizer=optimizer,
        lr=lr,
        batch_size=batch_size,
        epochs=epochs,
        seed=seed,
        order=order,
        skip=skipping,
        checks=checks,
        patience=patience,
        unseen_share=unseen_share,
        placement=placement,
        device=device,
        precision=precision,
        kernels=kernels,
        compile=compile,
        staging_rows=staging_rows,
        cold_storage=cold_storage,
    )
    metrics = trainer.fit(
        dataset,
        out,
        chosen,
        resume=resume,
        overwrite=overwrite,
        checkpoint_seconds=checkpoint_seconds,
        warm_start=warm_start,
        tensorboard=tensorboard,
        progress=True,
    )
    if os.environ.get("RANK", "0") == "0":
        print(_summary(metrics, out))


@app.command(epilog=_example("hotset-train predict run criteo --out scores.parquet"))
def predict(
    run: RunFolder,
    dataset: Dataset,
    out: Annotated[str, typer.Option(metavar="FILE.parquet", help="Gets row, probability and any kept columns.")],
    split: Split = "test",
    device: Device = "auto",
    cold_storage: ColdStorage = None,
) -> None:
    """Score a split, labelled or not."""
    samples = trainer.predict(run, dataset, out, split=split, device=device, cold_storage=cold_storage)
    print(f"Wrote {samples:,} predictions to {printable(out)}")


@app.command(epilog=_example("hotset-train evaluate run criteo --split validation"))
def evaluate(
    run: RunFolder, dataset: Dataset, split: Split = "test", device: Device = "auto", cold_storage: ColdStorage = None
) -> None:
    """Print a split's metrics as JSON, as metrics.json holds them."""
    print(json.dumps(trainer.evaluate(run, dataset, split=split, device=device, cold_storage=cold_storage), indent=1))


@app.command(epilog=_example("hotset-train tables run --out tables"))
def tables(
    run: RunFolder,
    out: Annotated[str, typer.Option(metavar="FOLDER", help="Gets <table>.npy for each table.")],
) -> None:
    """Save the trained embedding tables as plain NumPy files."""
    print(f"Wrote {len(trainer.save_tables(run, out))} tables to {printable(out)}")


def _summary(metrics: dict[str, Any], out: str) -> str:
    names = ("auc", "log_loss", "accuracy", "calibration")
    lines = [
        f"Trained on {metrics['samples_trained']:,} samples and skipped {metrics['samples_skipped']:,}, "
        f"at {metrics['samples_per_second']:,.0f} samples/s on {metrics['device']}."
    ]
    for split in ("validation", "test"):
        whole = metrics[split]
        for title, part in ((split, whole), ("  hot", whole["hot"]), ("  cold", whole["cold"])):
            if part["samples"]:
                figures = "".join(f"{'-':>13}" if part[n] is None else f"{part[n]:13.4f}" for n in names)
                lines.append(f"{title:<11}{part['samples']:>12,}{figures}")
    if len(lines) > 1:
        lines.insert(1, f"{'samples':>23}" + "".join(f"{name.replace('_', ' '):>13}" for name in names))
    if best := metrics["best"]:
        lines.append(
            f"These are the run's best weights, from step {best['step']:,} of epoch {best['epoch'] + 1}. "
            f"Checks since then: {best['checks_since']}."
        )
    return "\n".join([*lines, f"The checkpoint, log.jsonl and metrics.json are in {printable(out)}"])


def main() -> None:
    try:
        app(prog_name="hotset-train")
    except HotsetError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
