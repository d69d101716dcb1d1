import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeAlias, TypeVar

from cyclopts import App, Parameter

from sampleguard.errors import SetupError

if TYPE_CHECKING:
    from sampleguard.store import Store

T = TypeVar("T")
Place: TypeAlias = Annotated[
    str | None, Parameter(env_var="SAMPLEGUARD_STORE", help="As for serve: a path or a Valkey URL.")
]

app = App(name="pins", help="Count or clear pinned answers.")


@app.command
def count(*, store: Place = None) -> None:
    """Count the pinned answers of each model."""
    counts = _using(store, lambda opened: opened.count())
    for model, answers in sorted(counts.items()):
        print(f"{answers:>8}  {model if model.isprintable() else ascii(model)}")
    print(f"{counts.total():>8}  in all")


@app.command
def clear(*, model: str | None = None, store: Place = None) -> None:
    """Remove pinned answers. A running proxy need not be stopped.

    Parameters
    ----------
    model
        Only this model's, by the name that `pins count` shows.
    """
    print(f"Removed {_using(store, lambda opened: opened.clear(model))}.")


def _using(place: str | None, work: Callable[["Store"], Awaitable[T]]) -> T:
    from sampleguard.store import StoreError, store_at

    async def run() -> T:
        store = store_at(place)
        try:
            return await work(store)
        except StoreError as error:
            raise SetupError(str(error)) from None
        finally:
            await store.close()

    return asyncio.run(run())
