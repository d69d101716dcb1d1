from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, TypeAlias

from cyclopts import App, Parameter

from sampleguard.store import Store, store_at

Place: TypeAlias = Annotated[
    str | None, Parameter(env_var="SAMPLEGUARD_STORE", help="As for serve: a path or a Valkey URL.")
]

app = App(name="pins", help="Count or clear pinned answers.")


@app.command
async def count(*, store: Place = None) -> None:
    """Count the pinned answers of each model."""
    async with _opened(store) as opened:
        counts = await opened.count()
    for model, answers in sorted(counts.items()):
        print(f"{answers:>8}  {model if model.isprintable() else ascii(model)}")
    print(f"{counts.total():>8}  in all")


@app.command
async def clear(*, model: str | None = None, store: Place = None) -> None:
    """Remove pinned answers. A running proxy need not be stopped.

    Parameters
    ----------
    model
        Only this model's, by the name that `pins count` shows.
    """
    async with _opened(store) as opened:
        print(f"Removed {await opened.clear(model)}.")


@asynccontextmanager
async def _opened(place: str | None) -> AsyncIterator[Store]:
    store = store_at(place)
    try:
        yield store
    finally:
        await store.close()
