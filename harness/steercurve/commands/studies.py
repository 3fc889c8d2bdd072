"""The commands that run a model, and `cache`. Each reads its spec first: a typing mistake shouldn't wait for torch."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import steercurve
from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.formats.attempts import attempting, mark_attempt

SpecArgument = Annotated[Path, typer.Argument(help="The sweep file.")]
OutOption = Annotated[Path, typer.Option(help="The run folder. The same command again resumes an unfinished run.")]
CacheOption = Annotated[bool, typer.Option(help="Reuse and keep scores in the user's cache folder.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results at --out.")]
VerboseOption = Annotated[bool, typer.Option("--verbose", help="Also print every setting's numbers.")]


def sweep(
    spec: SpecArgument,
    out: OutOption,
    cache: CacheOption = True,
    overwrite: OverwriteOption = False,
    like: Annotated[Path | None, typer.Option(help="Repeat this run's settings and answers, with no search.")] = None,
    retrain: Annotated[bool, typer.Option("--retrain", help="With --like, train a trained vector anew.")] = False,
    plain: Annotated[bool, typer.Option("--plain", help="Take no shortcuts: one sequence at a time.")] = False,
    batch_tokens: Annotated[int | None, typer.Option(min=1, help="Tokens in one forward pass.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Spread the items over this many Ray workers.")] = None,
    ray_address: Annotated[str | None, typer.Option(help="Join this Ray cluster instead of starting one.")] = None,
    verbose: VerboseOption = False,
) -> None:
    """Score a vector's target, capability and probes at each strength, and draw the trade-off curve."""
    with attempting(typed_path(out), spec):  # first, since a kill may come while torch is imported
        from steercurve.spec.loading import load_spec

        checked = load_spec(spec)
        run = steercurve.sweep(
            checked,
            out,
            like=like,
            retrain=retrain,
            cache=cache,
            overwrite=overwrite,
            plain=plain,
            batch_tokens=batch_tokens,
            workers=workers,
            ray_address=ray_address,
        )
    show(run, verbose)


def find(
    sentence: Annotated[str, typer.Argument(help='What the model should do, as in "Talk like a pirate."')],
    model: Annotated[str, typer.Option(help="A chat model: a Hub id or a folder.")],
    out: OutOption,
    teacher: Annotated[str | None, typer.Option(help="A larger chat model, which writes the examples.")] = None,
    teacher_url: Annotated[str | None, typer.Option(help="The teacher's OpenAI-compatible server.")] = None,
    teacher_key_env: Annotated[str | None, typer.Option(help="The variable that holds that server's key.")] = None,
    examples: Annotated[Path | None, typer.Option(help="A few rows of prompt and answer, for the writer.")] = None,
    system: Annotated[str | None, typer.Option(help="The system prompt that the model is deployed with.")] = None,
    direction: Annotated[str, typer.Option(help="'trained', or 'mean' for a difference of means.")] = "trained",
    opposite: Annotated[str | None, typer.Option(help="The opposite instruction. Default: no instruction.")] = None,
    describe: Annotated[str | None, typer.Option(help='For the judge: completes "The answer is ...".')] = None,
    judge: Annotated[str | None, typer.Option(help="A chat or entailment model to judge the answers.")] = None,
    questions: Annotated[Path | None, typer.Option(help="A file of your own questions, at least 20.")] = None,
    write_questions: Annotated[
        bool, typer.Option("--write-questions", help="Have the teacher write questions that suit the behaviour.")
    ] = False,
    cache: CacheOption = True,
    overwrite: OverwriteOption = False,
    verbose: VerboseOption = False,
) -> None:
    """From one sentence to a vector, with the layer and alpha to use and what they cost."""
    with attempting(typed_path(out), None):
        run = steercurve.find(
            sentence,
            model,
            out,
            teacher=teacher,
            teacher_url=teacher_url,
            teacher_key_env=teacher_key_env,
            examples=examples,
            system=system,
            direction=direction,
            opposite=opposite,
            describe=describe,
            judge=judge,
            questions=questions,
            write_questions=write_questions,
            cache=cache,
            overwrite=overwrite,
        )
    show(run, verbose)


def show(run: "steercurve.Run", verbose: bool) -> None:
    from steercurve.reporting.terminal import print_run

    print_run(run, Console(), verbose)


def mark_mistyped_sweep(arguments: list[str]) -> None:
    """A command line that typer refuses is a failed attempt too, if it names a run folder."""
    if arguments[:1] in (["sweep"], ["demo"], ["find"]):
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--out", nargs="?")
        if out := parser.parse_known_args(arguments)[0].out:
            with suppress(InputError):
                mark_attempt(typed_path(out), f"the command line 'steercurve {' '.join(arguments)}' was refused")


def demo(
    out: OutOption = Path("runs/demo"),
    cache: CacheOption = True,
    overwrite: OverwriteOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Run the built-in study of casual speech on SmolLM2-135M-Instruct, end to end."""
    with attempting(typed_path(out), None):
        run = steercurve.demo(out, cache=cache, overwrite=overwrite)
    show(run, verbose)


def extract(
    spec: SpecArgument,
    out: Annotated[Path, typer.Option(help="The vector file, ending in .safetensors.")],
    overwrite: OverwriteOption = False,
) -> None:
    """Build the vector only, and print its stability gate and the audit of its pairs."""
    from steercurve.spec.loading import load_spec

    checked = load_spec(spec)
    fitted = steercurve.extract(checked, out, overwrite=overwrite)
    from steercurve.reporting.terminal import print_vector

    print_vector(fitted.info, fitted.vector, Console())
    for finding in fitted.findings:
        typer.echo(finding.message)
    typer.echo(f"Wrote {out}.", err=True)


def bake(
    spec: SpecArgument,
    out: Annotated[Path, typer.Option(help="The adapter's folder.")],
    layer: Annotated[
        int | None, typer.Option(help="The layer whose direction is removed, if there are several.")
    ] = None,
    strength: Annotated[float, typer.Option(help="The fraction of the direction to remove.")] = 1.0,
    overwrite: OverwriteOption = False,
) -> None:
    """Project the direction out of every block's output weights, and save that as a LoRA adapter."""
    from steercurve.spec.loading import load_spec

    checked = load_spec(spec)
    edit = steercurve.bake(checked, out, layer=layer, strength=strength, overwrite=overwrite)
    typer.echo(f"Wrote {out}: a rank-{edit.rank} adapter for {len(edit.deltas)} weights.", err=True)


def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete every cached score.")] = False) -> None:
    """Show where the cache of scores is and how large, or clear it."""
    from steercurve.sweeps.store import open_cache

    store = open_cache()
    if clear:
        store.clear()
    size = f"{store.path.stat().st_size / 1e6:.1f} MB" if store.path.exists() else "empty"
    typer.echo(f"{store.path}: {size}, with a limit of {store.most_bytes / 1e9:g} GB")
