"""The fit of a sampler's settings, to tokens that were drawn with known ones."""

import numpy as np
import pytest

from sampleguard.reference.fitting import Sample


def drawn(temperature=1, top_k=999, top_p=1, repetition_penalty=1):
    rng, sample, seen = np.random.default_rng(1), Sample(), list(range(0, 400, 3))
    for _ in range(500):
        logits = rng.permutation(20 - rng.uniform(1, 2.5) * np.log(np.arange(1, 401)))
        penalised = logits.copy()
        penalised[seen] /= repetition_penalty
        best = np.argsort(-penalised)[:top_k]
        weights = np.exp(penalised[best] / temperature)
        weights *= (weights.cumsum() - weights) < top_p * weights.sum()
        sample.add(logits, rng.choice(best, p=weights / weights.sum()), seen)
    return sample


@pytest.mark.slow
@pytest.mark.parametrize(
    "hidden", [{}, {"top_k": 20}, {"top_p": 0.8}, {"repetition_penalty": 1.1}, {"temperature": 0.5}]
)
def test_the_settings_in_force_are_found_and_only_a_wrong_one_is_refuted(hidden):
    asked = {"temperature": 1, "top_p": 1, "repetition_penalty": 1}
    fit = drawn(**hidden).fit(asked | {"top_k": 0})
    for name, true in (asked | hidden).items():
        assert fit[name]["value"] == pytest.approx(true, rel=0.1 if name == "temperature" else 0)
    assert {name for name in fit if fit[name]["refutes"]} == hidden.keys()
