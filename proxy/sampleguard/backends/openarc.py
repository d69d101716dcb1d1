"""OpenArc, as measured on 2.0.5. Any exception during generation unloads its model."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from sampleguard.backends.base import Caution, fields, template_kwargs
from sampleguard.backends.genai import GenAI, has_tokens
from sampleguard.backends.snapshot import (
    MODELS,
    Answer,
    Answers,
    Description,
    Model,
    Question,
    Snapshot,
    owned_by,
)
from sampleguard.codec import Json, as_count, as_object, as_objects, as_text
from sampleguard.errors import refusal
from sampleguard.events import Delta
from sampleguard.reply import Stage
from sampleguard.reply.formats import THINK_CLOSE

_READY, _STATUS = "/readyz", "/openarc/status"
_IGNORED = GenAI.ignores["chat"] | fields(
    "min_p typical_p best_of num_return_sequences echo suffix min_tokens ignore_eos"
)
_RAW_PROMPT = "{{ messages[0]['content'] }}"
# It spreads chat_template_kwargs into transformers' apply_chat_template, whose own names these are.
_TAKEN_NAMES = fields(
    "self conversation conversations messages tools documents chat_template add_generation_prompt "
    "continue_final_message tokenize padding truncation max_length return_tensors return_dict "
    "return_assistant_tokens_mask tokenizer_kwargs skip_special_tokens bos_token eos_token "
    "raise_exception strftime_now namespace range"
)


class OpenArc(GenAI):
    name = "openarc"
    title = "OpenArc"
    probes = (MODELS, _READY, _STATUS)

    ignores = {
        "chat": _IGNORED,
        "completions": _IGNORED | fields("seed presence_penalty frequency_penalty"),
    }
    takes_null = True
    default_limit = 16384
    renders_as = "flattened"
    decodes_images = True
    checks_context = False
    needs_do_sample = True
    get_needs_auth = True

    volunteers_usage = True
    streams_tool_calls = False
    reuses_call_ids = True

    unloads = True
    concurrency = 1
    cancels = False
    closes_after_failure = True

    remedies = {
        **GenAI.remedies,
        "frozen": (
            'OpenArc samples only if the model\'s generation_config.json has "do_sample": true. '
            "Add that and load the model again. It also needs a seed with each request, and "
            "/v1/completions drops the seed unless the policy sets template.bos."
        ),
        "model_unloaded": (
            "Load it again with `openarc load NAME` or POST /openarc/load. "
            "On a GPU, its memory may stay taken until OpenArc restarts."
        ),
        "stalled": "Restart OpenArc: requests that were queued behind an unload hang for ever.",
    }

    @classmethod
    def recognises(cls, answers: Answers) -> bool:
        return owned_by(answers[MODELS], "openarc") or "expected_models" in answers[_READY].body

    @classmethod
    def read(cls, answers: Answers) -> Snapshot:
        ready = answers[_READY].body
        dropped = _names(ready.get("missing_models"))
        snapshot = dataclasses.replace(super().read(answers), dropped=dropped)
        if snapshot.models is None:
            # With no key, only /readyz answers.
            expected = ready.get("expected_models")
            serving = dict.fromkeys(sorted(_names(expected) - dropped), Model())
            models = serving if isinstance(expected, list) else None
            return dataclasses.replace(snapshot, models=models, health_paths=(_READY,))

        status = answers[_STATUS].body.get("models")
        if not isinstance(status, list):
            return dataclasses.replace(snapshot, health_paths=(MODELS, _READY))
        details = {as_text(model.get("model_name")): model for model in as_objects(status)}
        states = {name: model.get("status") for name, model in details.items() if name}
        return dataclasses.replace(
            snapshot,
            models={
                name: _model(details[name])
                for name, state in states.items()
                if state not in ("loading", "failed")
            },
            loading=frozenset(name for name, state in states.items() if state == "loading"),
            health_paths=(_STATUS, _READY),
        )

    def question(self, model: str) -> Question | None:
        return Question("/openarc/models")

    def describe(self, model: str, answer: Answer) -> Description:
        folders = as_objects(answer.body.get("models"))
        named = [each for each in folders if each.get("model_name") == model]
        named += [each for each in folders if each.get("id") == model]
        folder = as_text(named[0].get("path")) if named else None
        return dataclasses.replace(super().describe(model, answer), folder=folder or None)

    def check(self, body: Json) -> None:
        kwargs = template_kwargs(body)
        for name in _TAKEN_NAMES.intersection(kwargs):
            if name == "chat_template" and kwargs[name] == _RAW_PROMPT and _starts_with_text(body):
                continue
            raise refusal(
                "chat_template_kwargs",
                f"'chat_template_kwargs' may not hold '{name}': it can make OpenArc's call of "
                "apply_chat_template fail, which unloads the model.",
            )

    def thinks_unasked(self, body: Json, model: str, lineage: Sequence[str]) -> bool | None:
        if _forces_a_tool(body):
            return False
        # Its vision engine turns thinking on for this architecture, whatever the template does.
        is_vlm = (self.models or {}).get(model, Model()).sees_images
        is_qwen = any(name.startswith(("Qwen3_5", "qwen3.5")) for name in lineage)
        return True if is_vlm and is_qwen else None

    def as_chat(self, body: Json, *, bos: bool) -> Json | None:
        template = "{{ bos_token }}" * bos + _RAW_PROMPT
        return {name: value for name, value in body.items() if name != "prompt"} | {
            "messages": [{"role": "user", "content": body["prompt"]}],
            "chat_template_kwargs": {"chat_template": template, "enable_thinking": False},
        }

    def guesses_reasoning(self, body: Json) -> bool:
        return bool(template_kwargs(body).get("enable_thinking", not _forces_a_tool(body)))

    def unsplit(self, body: Json, *, prefilled: bool, sure: bool, whole: bool) -> Stage | None:
        hides_closer = whole or self.guesses_reasoning(body)
        return Unsplit(prefilled=prefilled and hides_closer, sure=sure, whole=whole)

    def cautions(self, model: str, *, fails_at_f16: bool) -> list[Caution]:
        loaded = (self.models or {}).get(model, Model())
        if fails_at_f16 and "GPU" in loaded.device and loaded.precision in ("", "f16"):
            evidence = "It is on a GPU at the default precision, where it is known to give NaN."
            return [Caution("degenerate", False, evidence)]
        return []


class Unsplit:
    """Puts back the `</think>` at which OpenArc cut the text, whether or not the model thinks."""

    def __init__(self, *, prefilled: bool, sure: bool, whole: bool) -> None:
        self._prefilled = prefilled
        self._sure = sure
        self._whole = whole
        self._owed: bool | None = prefilled or None
        """Whether a closer was taken from before the content. None until there is a sign."""

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        reasoning, content = delta.reasoning, delta.content
        if self._whole and content.startswith(reasoning + THINK_CLOSE):
            return replace(delta, reasoning="")  # An empty answer is replaced by the raw text.
        if self._whole and not reasoning and delta.finish == "length":
            return delta  # Only the limit tells cut thinking from a reply that skipped it.
        if reasoning and self._owed is None:
            self._owed = True
        ended = self._prefilled and self._sure and delta.finish == "stop"
        if self._owed and (content or delta.calls or ended):
            content, self._owed = THINK_CLOSE + content, False
        elif not reasoning:
            return delta
        return replace(delta, reasoning="", content=reasoning + content)


def _forces_a_tool(body: Json) -> bool:
    choice = body.get("tool_choice")
    return choice == "required" or isinstance(choice, dict)


def _names(value: object) -> frozenset[str]:
    return frozenset(filter(None, map(as_text, value))) if isinstance(value, list) else frozenset()


def _model(details: Json) -> Model:
    precision = as_object(details.get("runtime_config")).get("INFERENCE_PRECISION_HINT")
    loaded_at, device = as_text(details.get("time_loaded")), as_text(details.get("device"))
    return Model(
        loaded_at,
        device.upper(),
        as_text(precision).lower(),
        sees_images={"llm": False, "vlm": True}.get(as_text(details.get("model_type"))),
        context=as_count(details.get("context_window")) or None,
    )


def _starts_with_text(body: Json) -> bool:
    first = as_objects(body.get("messages"))[:1]
    return any(has_tokens(as_text(message.get("content"))) for message in first)
