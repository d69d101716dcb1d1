"""Whether a model writes text at all, and whether a vision model sees."""

import base64
import io
import re

from sampleguard.apis.chat_body import image_part, text_part
from sampleguard.checks.subject import GREEDY, HOT, PROMPTS, Probed, Result, Subject, chat
from sampleguard.watch.faults import faults_of, loops_from_start
from sampleguard.watch.findings import Finding

_ONE_TOKEN = re.compile(r"(\S{1,40}?)(?:\s*\1){11,}")
_COLOURS = {"red": "#e00000", "green": "#00b000", "blue": "#0000e0", "yellow": "#ffff00"}


async def sane_output(subject: Subject) -> Result:
    reply = await subject.once(GREEDY, needs_text=False)
    if ended_at_once(reply):
        dead = ended_at_once(await subject.ask(GREEDY | chat(PROMPTS[1])))
    elif subject.thinks_unasked and not reply.text:  # The server may withhold its thinking.
        dead = bool(noise_in(reply) and (await subject.ask(HOT)).text)
    else:
        dead = bool(noise_in(reply))
    if dead:
        return as_dead(reply)
    return Result("works", "it writes text") if reply.text else Result("inconclusive", "no text")


def ended_at_once(probed: Probed) -> bool:
    return probed.reply.finish == "stop" and probed.tokens <= 1 and not probed.text.strip()


def noise_in(probed: Probed, prompt: str = PROMPTS[0]) -> str | None:
    """What is wrong with it, if it looks like the output of NaN logits."""
    faults = faults_of(probed.reply, probed.tokens, request := {"prompt": prompt})
    if "empty" in faults:
        return f"{probed.tokens} tokens and no text"
    if _ONE_TOKEN.fullmatch(probed.text.strip()):
        return "one token over and over"
    if loops_from_start(probed.reply, request):
        return "a few words over and over, from the first token"
    return "symbols and no words" if "salad" in faults else None


def as_dead(probed: Probed, prompt: str = PROMPTS[0]) -> Result:
    noise = noise_in(probed, prompt)
    seen = noise or "an end at the first token, for each of two prompts"
    finding = Finding("degenerate", "confirmed", f"A greedy probe gave {seen}.")
    finding.symptom = "noise" if noise else "first_token"
    return Result("broken", f"a greedy probe gave {seen}", finding)


async def sight(subject: Subject) -> Result:
    right = answered = 0
    for name, colour in _COLOURS.items():
        question = text_part("What color is this image? Answer with one word.")
        reply = await subject.ask(GREEDY | chat([image_part(_plain_image(colour)), question]))
        named = [each for each in _COLOURS if each in reply.text.lower()]
        right += named == [name]
        answered += bool(named or reply.reply.content.strip())
    evidence = f"it names the colour of {right} of {len(_COLOURS)} plain images"
    if right > 2:
        return Result("works", evidence)
    # A model that sees nothing, and always makes the same guess, gets one.
    return Result("broken" if right < 2 and answered > 2 else "inconclusive", evidence)


def _plain_image(colour: str) -> str:
    from PIL import Image

    data = io.BytesIO()
    Image.new("RGB", (224, 224), colour).save(data, "PNG")
    return f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"
