"""`steercurve cache`."""

from typing import Annotated

import typer


def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete every cached score.")] = False) -> None:
    """Show where the cache of scores is and how large, or clear it."""
    from steercurve.sweeps.store import Store, cache_path

    store = Store(cache_path())
    if clear:
        store.clear()
    typer.echo(
        f"{store.path}: {store.path.stat().st_size / 1e6:.1f} MB" if store.path.exists() else f"{store.path}: empty"
    )
