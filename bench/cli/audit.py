"""The command `audit`."""

import shlex
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from bench.cli.options import Device, Plugins, Threads, option
from bench.errors import InputError, unknown
from bench.terminal import say, show_table, warn

VERDICTS = ("leaks", "suspect", "nothing-found", "inconclusive")
Text = str | None
Count = int | None
File = Path | None
Many = list[str] | None


def audit(
    weights: Annotated[
        Path, typer.Argument(help="A state dict, safetensors, ONNX, or a Hugging Face folder.")
    ],
    out: Annotated[Path, option("Output folder.", metavar="DIR")],
    input_shape: Annotated[Text, option("Of the images sought: 3x32x32.", metavar="CxHxW")] = None,
    mean: Annotated[Text, option("Taken from pixels in [0, 1].", metavar="VALUES|FILE.npy")] = None,
    std: Annotated[Text, option("Then divides them.", metavar="VALUES")] = None,
    resize: Annotated[Count, option("The model sees them at S x S.", metavar="S")] = None,
    model: Annotated[
        Text, option("file.py:factory, timm:NAME, torchvision:NAME or hf:NAME.", metavar="SPEC")
    ] = None,
    key: Annotated[
        Text, option("Which of the file's state dicts, such as its EMA weights.")
    ] = None,
    output: Annotated[
        Text, option("Which of several outputs has the logits.", metavar="NAME")
    ] = None,
    base: Annotated[Text, option("The public model that was tuned.", metavar="SPEC|FILE")] = None,
    initial: Annotated[File, option("Your copy of the starting weights.", metavar="FILE")] = None,
    train_data: Annotated[File, option("An .npz or a folder, to score against.")] = None,
    control_data: Annotated[File, option("Images that the model never saw.")] = None,
    transform: Annotated[
        Text,
        option(
            "How files get the shape; by default the model's own way, or crop.",
            metavar="crop|squash|FILE.py:NAME",
        ),
    ] = None,
    augment: Annotated[
        Many,
        option(
            "What training did to each image; repeatable. By default the usual ways are tried.",
            metavar="crop|flip|none|FILE.py:NAME",
        ),
    ] = None,
    tolerate: Annotated[
        float | None, option("The share of exposed files to accept; 0.05.", metavar="RATE")
    ] = None,
    attacks: Annotated[
        Many, option("Use this instead of auto; repeatable. none: exposure alone.", "--attack")
    ] = None,
    plugins: Plugins = None,
    candidates: Annotated[Count, option("The most to return.", metavar="M")] = None,
    time_limit: Annotated[
        float | None, option("Stop then, and keep what was found.", metavar="SECONDS")
    ] = None,
    fail_on: Annotated[
        Many, option(f"Exit with 3 on {', '.join(VERDICTS)}; repeatable.", metavar="VERDICT")
    ] = None,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Show what a checkpoint gives away. Needs no training data."""
    started = time.monotonic()
    failing = [word.strip() for each in fail_on or () for word in each.split(",")]
    for word in set(failing) - set(VERDICTS):
        from bench.audit.folder import claimed

        with claimed(out):  # so that no earlier verdict is taken for this audit's
            raise InputError(f"--fail-on: {unknown('verdict', word, VERDICTS)}")
    from bench.audit.request import AuditRequest
    from bench.audit.run import audit as perform

    request = AuditRequest(
        weights=weights,
        input_shape=input_shape,
        out=out,
        mean=mean,
        std=std,
        model=model,
        key=key,
        output=output,
        base=base,
        initial=initial,
        resize=resize,
        transform=transform,
        augment=augment or (),
        tolerate=tolerate,
        train_data=train_data,
        control_data=control_data,
        attacks=attacks or (),
        plugins=plugins or (),
        candidates=candidates,
        time_limit=time_limit,
        device=device,
        threads=threads,
        command=shlex.join(["trainrecon", *sys.argv[1:]]),
    )
    try:
        result = perform(request, started)
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    if result.verdict in failing:
        raise typer.Exit(3)
    raise typer.Exit(0 if result.summary["finished"] else 1)


def names_an_audit(folders: list[Path]) -> bool:
    """Whether any of the folders that `report` was given holds an audit."""
    from bench.audit.pages.comparison import is_audit

    return any(map(is_audit, folders))


def compare_audits(folders: list[Path], out: Path | None, baseline: str | None) -> None:
    """Do what `report` does for audits: set them side by side, on a page and in the terminal."""
    from bench.audit.pages.comparison import Comparison

    if baseline:
        raise InputError("--baseline is for runs, and these are audits")
    comparison = Comparison(folders)
    page = comparison.write(out or folders[0])
    show_table(["", *comparison.labels], comparison.rows)
    for caution in comparison.cautions:
        warn(caution)
    say(f"Report: {page}")
