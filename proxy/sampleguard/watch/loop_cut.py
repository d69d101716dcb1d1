"""The reply stage that ends a choice which loops."""

from collections.abc import Callable

from msgspec.structs import replace

from sampleguard.events import Delta
from sampleguard.watch.faults import turns_dead
from sampleguard.watch.loops import LOOK_EVERY, LoopDetector


class LoopCut:
    def __init__(self, fault: Callable[[str], None], asked: str | None) -> None:
        self._fault = fault
        self._detectors = {"content": LoopDetector(asked), "reasoning": LoopDetector(asked)}
        self._calling = False

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        self._calling |= bool(delta.calls)
        if self._calling or (last and delta.finish != "length"):
            return delta
        for field, detector in self._detectors.items():
            text = getattr(delta, field)
            # In pieces, so that a reply that came whole ends where a stream of it would have.
            for at in range(0, len(text), LOOK_EVERY):
                if detector.feed(text[at : at + LOOK_EVERY]):
                    self._fault("salad" if turns_dead(detector.tail, cut=True) else "loop")
                    return replace(delta, finish="length", **{field: text[: at + LOOK_EVERY]})
        return delta
