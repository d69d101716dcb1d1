"""Whether the model is computed rightly. The proxy has no part in that, so each runs once."""

import base64
import io
from collections.abc import Callable
from functools import partial

from sampleguard.apis.chat_body import image_part, text_part
from sampleguard.doctor.subject import Result
from sampleguard.generation.pipeline import Pipeline
from sampleguard.generation.probing import recall_test
from sampleguard.sampling import Request
from sampleguard.watch.recall import Recalled

_FIRST_LENGTH = 256
_COLOURS = {"red": "#e00000", "green": "#00b000", "blue": "#0000e0", "yellow": "#ffff00"}


class Computation:
    """For one load."""

    def __init__(
        self, pipeline: Pipeline, request: Request, tokens: int, say: Callable[[str], None]
    ) -> None:
        self._ask = partial(pipeline.ask, request.model)
        self._test = recall_test(self._ask, request)
        self._tokens = tokens
        self._say = say
        self._short = Recalled()
        self.checks = {"recall": self._recall, "long_recall": self._long_recall}
        if request.profile.sees_images:
            self.checks["sight"] = self._sight

    async def _recall(self) -> Result:
        self._short = await self._test.run()
        return self._result(self._short, self._short.evidence)

    async def _long_recall(self) -> Result:
        if not self._short.passed:
            return Result("inconclusive", "a short prompt does not pass")
        top = min(self._tokens, self._test.room or self._tokens)
        worked, length = self._short.tokens, min(_FIRST_LENGTH, top)
        while True:
            self._say(f"  {length:,} tokens")
            recalled = await self._test.run(length)
            tried = recalled.tokens or length
            if not recalled.passed:
                how = "fails" if recalled.attempts else "is refused"
                evidence = f"works at {worked:,} tokens, {how} at {tried:,}"
                unknown = "" if self._test.room else ", and its context is not known"
                return self._result(recalled, evidence + unknown, length)
            if length == top:
                limited = ", near its limit" if top < self._tokens else ""
                return Result("works", f"up to {tried:,} tokens{limited}")
            worked, length = tried, min(2 * length, top)

    async def _sight(self) -> Result:
        right = answered = 0
        for name, colour in _COLOURS.items():
            question = text_part("What color is this image? Answer with one word.")
            message = {"role": "user", "content": [image_part(_plain_image(colour)), question]}
            reply = await self._ask({"messages": [message], "temperature": 0, "max_tokens": 24})
            named = [each for each in _COLOURS if each in reply.text.lower()]
            right += named == [name]
            answered += bool(named or reply.reply.content.strip())
        evidence = f"it names the colour of {right} of {len(_COLOURS)} plain images"
        if right > 2:
            return Result("works", evidence)
        # A model that sees nothing, and always makes the same guess, gets one.
        return Result("broken" if right < 2 and answered > 2 else "inconclusive", evidence)

    def _result(self, recalled: Recalled, evidence: str, tokens: int = 0) -> Result:
        if recalled.passed:
            return Result("works", evidence)
        finding = recalled.finding()
        certain = finding and finding.level == "confirmed"
        if finding and tokens:
            finding.symptom, finding.tokens = "long_prompts", tokens
        elif finding and finding.symptom:
            evidence = finding.evidence.rstrip(".").lower()
        return Result("broken" if certain else "inconclusive", evidence, finding=finding)


def _plain_image(colour: str) -> str:
    from PIL import Image

    data = io.BytesIO()
    Image.new("RGB", (224, 224), colour).save(data, "PNG")
    return f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"
