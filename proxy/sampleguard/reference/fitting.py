"""The sampler settings under which a sample of tokens is likeliest, and how sure that is.

The order is OpenVINO GenAI's: the penalty, top_k, the temperature, then top_p. A cut-off's edge
moves with a device's rounding, so it is modelled as a slope.
"""

import numpy as np

from sampleguard.codec import Json
from sampleguard.reference.model import Array

_KEPT = 128
"""The likeliest tokens of a position are kept one by one, and the rest as a histogram."""
_BELOW = np.arange(0.25, 30, 0.5)
"""The histogram's bins, by their distance below the last token that is kept."""
_OFF = 1 << 31
_GRID = {
    "repetition_penalty": [1, 1.02, 1.05, 1.1, 1.15, 1.2, 1.3, 1.5, 2],
    "temperature": [0.02, 0.05, *np.geomspace(0.1, 2.5, 56).round(3).tolist()],
    "top_k": [1, 2, 3, 5, 10, 15, 20, 30, 40, 50, 64, 100, _OFF],
    "top_p": [0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 1],
}
_NOISE = 0.003
"""The share of tokens that may have been misread."""
# In units of log-likelihood below the best: what a setting must earn, what the sample cannot tell
# apart, and what it rules out.
_PRICE, _PLAUSIBLE, _RULED_OUT = 2, 3, 12


class Sample:
    def __init__(self) -> None:
        self._rows: list[tuple[Array, Array, Array, Array]] = []

    def add(self, logits: Array, token: int, context: list[int]) -> None:
        top = np.argpartition(-logits, _KEPT)[:_KEPT]
        if token not in top:  # It takes the place of the least likely.
            top[logits[top].argmin()] = token
        rest = np.delete(logits, top)
        edge = rest.max()
        counts = np.bincount(((edge - rest) * 2).astype(int), minlength=len(_BELOW))[: len(_BELOW)]
        tail = np.stack([edge - _BELOW, counts])
        self._rows.append((logits[top], np.isin(top, context), top == token, tail))

    def fit(self, asked: Json) -> Json:
        """By setting: its `value`, the `range` that is plausible, and if `asked` is ruled out."""
        given = {name: _on_grid(name, value) for name, value in asked.items()}
        grid = {name: sorted({*each, given.get(name, each[0])}) for name, each in _GRID.items()}
        table = np.stack([self._likelihoods(each, grid) for each in grid["repetition_penalty"]])
        expected = {"repetition_penalty": 1, "top_k": _OFF, "top_p": 1} | given
        priced = table.copy()
        for axis, (name, values) in enumerate(grid.items()):
            others = [value != expected.get(name, value) for value in values]
            np.moveaxis(priced, axis, -1)[..., others] -= _PRICE
        best, found = np.unravel_index(priced.argmax(), table.shape), {}
        for axis, (name, values) in enumerate(grid.items()):
            below = table.max() - np.moveaxis(table, axis, 0).reshape(len(values), -1).max(axis=1)
            plausible = [
                value for value, gap in zip(values, below, strict=True) if gap <= _PLAUSIBLE
            ]
            found[name] = {
                "value": values[best[axis]],
                "range": [plausible[0], plausible[-1]],
                "refutes": name in given and bool(below[values.index(given[name])] > _RULED_OUT),
            }
        return found

    def _likelihoods(self, penalty: float, grid: dict[str, list[float]]) -> Array:
        """The sample's log-likelihood under this penalty, by temperature, top_k and top_p."""
        logits, seen, chosen, tails = map(np.stack, zip(*self._rows, strict=True))
        logits = np.where(seen, np.where(logits > 0, logits / penalty, logits * penalty), logits)
        order, rows = np.argsort(-logits), np.arange(len(logits))
        rank = np.take_along_axis(chosen, order, 1).argmax(axis=1)
        ranked = np.take_along_axis(logits, order, 1).astype(np.float64)
        tail, ranked = tails[:, 0] - ranked[:, :1], ranked - ranked[:, :1]
        ks, ps = np.minimum(grid["top_k"], _KEPT + 1).astype(int), np.array(grid["top_p"])
        edges = np.pad(ranked, ((0, 0), (0, 2)), constant_values=-1e3)
        within_k = _slope((ranked[rows, rank, None] - (edges[:, ks - 1] + edges[:, ks]) / 2) / 0.05)

        # A chosen token from the tail is ranked last, though some of the tail comes before it.
        ahead = tail > ranked[rows, rank, None]

        def weigh(temperature: float) -> tuple[Array, Array, Array]:
            """The running sums of all weights, the chosen token's weight, and those before it."""
            beyond = np.exp(np.minimum(tail / temperature, 50)) * tails[:, 1]
            weights = np.column_stack([np.exp(ranked / temperature), beyond.sum(axis=1)])
            sums, own = weights.cumsum(axis=1), weights[rows, rank]
            return sums, own, sums[rows, rank] - own + (beyond * ahead).sum(axis=1)

        sums, own, _ = weigh(1)  # A misread token is taken for a draw at this temperature.
        misread, table = _NOISE * own / sums[:, -1] + 1e-7, []
        for sums, own, before in map(weigh, grid["temperature"]):
            through, totals = before + own, sums[:, ks - 1]
            # The nucleus ends with the first token that reaches top_p. Shifting each row's shares
            # by its number lets one search find that in all of them.
            wanted = totals[:, :, None] * ps * (1 - 1e-9)
            shift = rows[:, None] * 2
            ends = np.searchsorted(
                (sums / sums[:, -1:] + shift).ravel(),
                (wanted / sums[:, -1:, None] + shift[:, :, None]),
            )
            nucleus = np.where(ends % (_KEPT + 1) == _KEPT, wanted, sums.ravel()[ends])
            share_before = (before[:, None] / totals)[:, :, None]
            within_p = np.where(ps == 1, 1, _slope((ps - share_before) / (0.002 + 0.05 * (1 - ps))))
            chance = (own[:, None] * within_k)[:, :, None] * within_p
            chance /= np.maximum(nucleus, through[:, None, None])
            table.append(np.log(chance + misread[:, None, None]).sum(axis=0))
        return np.stack(table)


def _on_grid(name: str, value: float) -> float:
    return _OFF if name == "top_k" and not 0 < value <= 100 else value


def _slope(steps: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(steps / 2))
