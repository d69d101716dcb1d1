"""The reply stage that ends a choice which loops."""

from collections.abc import Callable

from msgspec.structs import replace

from sampleguard.events import Delta
from sampleguard.watch.faults import turns_dead
from sampleguard.watch.loops import LoopDetector


class LoopCut:
    def __init__(self, fault: Callable[[str], None]) -> None:
        self._fault = fault
        self._reasoning, self._content = LoopDetector(), LoopDetector()
        self._calling = False

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        self._calling |= bool(delta.calls)
        if last or self._calling:
            return delta
        for detector, text in ((self._content, delta.content), (self._reasoning, delta.reasoning)):
            if detector.feed(text):
                self._fault("salad" if turns_dead(detector.tail, cut=True) else "loop")
                return replace(delta, finish="length")
        return delta
