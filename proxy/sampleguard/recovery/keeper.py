"""What the proxy does by itself: it reloads a model that is dropped or hung, and cures one.

A model has at most one such task at a time. Its callers wait while that runs.

1. A reload is tried only while the server still shows the fault. Once an operator has unloaded
   or loaded the model, it ends. It also ends if the server refuses the proxy's key.
2. Each reload within ten minutes of the last waits twice as long, since a GPU's memory may stay
   taken after a failure. Callers wait only for a first attempt that is made soon.
3. A model that is confirmed broken is cured at once. One that only lacks `do_sample` still answers,
   so it is cured at an idle moment, after a caller has asked for sampling.
4. What has failed is not tried again until the model's entry or files change. A search that
   could not judge every trial, as when memory was short, is also tried again after a restart.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine

import structlog

from sampleguard.backends import Backend, cures
from sampleguard.codec import as_text, decode_object
from sampleguard.generation.pipeline import Pipeline
from sampleguard.generation.slots.queue import Queue
from sampleguard.recovery.loader import Loader, LoadFailed, NotOurs, agrees
from sampleguard.recovery.record import Record
from sampleguard.recovery.search import FAILURES, Busy, CureSearch, stamp_of
from sampleguard.tasks import cancel_all
from sampleguard.upstream.served import ServedModel
from sampleguard.watch.findings import Finding

log = structlog.get_logger()

FIRST_PAUSE, LONGEST_PAUSE = 5.0, 600
IDLE = 3.0
_WORTH_WAITING = 30


class Keeper:
    def __init__(self, loader: Loader, pipeline: Pipeline, queue: Queue) -> None:
        self.count: Callable[[str, str, str], None] = lambda counter, model, outcome: None
        self.enabled = False
        self._loader, self._monitor = loader, loader.monitor
        self._pipeline, self._queue = pipeline, queue
        self._searches: dict[str, CureSearch] = {}
        self._given_up: dict[str, str] = {}

    def saw(self, backend: Backend, path: str, data: bytes, status: int) -> None:
        """An operator's load or unload passed through the proxy, and got this status."""
        request = decode_object(data) or {}
        model = self._monitor.model(as_text(request.get(backend.name_in_loads)))
        if path == backend.load_path:
            if status == 200:
                model.load_request = request
        elif status not in (401, 403) and model.recovery.task:
            if search := self._searches.get(model.name):
                search.keep()
            model.recovery.task.cancel()

    def note_on(self, model: ServedModel) -> str | None:
        """The cure that this load has, if we gave it one."""
        if not (model.is_served and model.load.backend.load_path):
            return None
        record = self._loader.record(model.name)
        return record.note or None if self._loader.is_ours(model, record) else None

    def reload_if_needed(self, model: ServedModel) -> None:
        if model.state in ("dropped", "stalled") and self._is_free(model):
            self._start(model, self._reload(model))

    def cure_if_needed(self, model: ServedModel) -> None:
        fault = model.load.refusal
        if fault and fault.symptom != "no_spaces" and self._may_cure(model):
            self._start(model, self._cure(model, fault))

    async def follow(self) -> None:
        """Undoes a search that a crash ended, then looks for idle moments until it is cancelled."""
        while not self._monitor.backend:
            await asyncio.sleep(0.05)
        for record in Record.all_in(self._loader.state):
            model = self._monitor.model(record.model)
            model.asked_to_sample |= record.sent.get("model_path", "").startswith(
                str(self._loader.state)
            )
            if record.original and self._is_free(model):
                self._start(model, self._cure(model, None))
        while True:
            for model in self._monitor.models.values():
                load, idle = model.load, not (self._queue.running or self._queue.waiting)
                proved = load.findings.confirmed("frozen") and load.cannot_sample
                wanted = proved and model.asked_to_sample and not load.links_tried
                idle = idle and not load.canary.task and time.monotonic() > model.used + IDLE
                if wanted and idle and not load.findings.broken() and self._may_cure(model):
                    load.links_tried = True
                    self._start(model, self._cure(model, None))
            await asyncio.sleep(0.5)

    async def close(self) -> None:
        """A search that is under way restores its original first."""
        self.enabled = False
        await cancel_all(model.recovery.task for model in self._monitor.models.values())

    def _is_free(self, model: ServedModel) -> bool:
        return self.enabled and bool(model.load.backend.load_path) and not model.recovery.at_work

    def _may_cure(self, model: ServedModel) -> bool:
        return self._is_free(model) and model.is_served and not model.load.is_left_alone

    def _start(self, model: ServedModel, work: Coroutine[None, None, None]) -> None:
        model.recovery.doing = "reloading" if model.state in ("dropped", "stalled") else "curing"
        model.recovery.holds, model.recovery.task = True, asyncio.create_task(work)

    async def _reload(self, model: ServedModel) -> None:
        loader, recovery, name = self._loader, model.recovery, model.name
        record, request = loader.record(name), await loader.known_request(model)
        in_force = model.load.backend.listing(name).runtime_config
        if record.original:  # A doctor's trial. It is undone only if that doctor has died.
            await self._cure(model, None)
            return
        if loader.is_ours(model, record):
            request = record.sent
        elif not request or (doubt := await loader.doubt_about(model, request)):
            how = "Add it to the config file in" if loader.folders else "Give the config file to"
            remedy = f"{how} --models, or load it through the proxy."
            cause = doubt if request else "its load request is unknown"
            log.warning(f"not reloaded: {cause}", model=name, remedy=remedy)
            return
        elif in_force is not None:
            request, record.note = cures.as_in_force(request, in_force), ""
        if time.monotonic() - recovery.last_attempt > LONGEST_PAUSE:
            recovery.pause = 0
        note = record.note
        while True:
            recovery.holds &= recovery.pause <= _WORTH_WAITING
            await asyncio.sleep(recovery.pause)
            try:
                backend = await self._monitor.look_afresh()
                if not (model.state in ("dropped", "stalled") or name in backend.snapshot.failed):
                    return
                log.info("loading the model again", model=name)
                await loader.load(record, request)
                status = 200
            except NotOurs:
                return
            except FAILURES as failure:
                status = failure.status if isinstance(failure, LoadFailed) else 502
            recovery.last_attempt = time.monotonic()
            recovery.pause = min(recovery.pause * 2 or FIRST_PAUSE, LONGEST_PAUSE)
            self.count("reloads", name, "loaded" if status == 200 else "failed")
            if status == 200:
                record.note = note
                record.write(loader.state)
                log.info("model loaded again", model=name)
                return
            if status in (401, 403):
                log.error("reload failed", model=name, status=status, remedy="Give --upstream-key.")
                return
            remedy, recovery.holds = "See the server's log.", False
            log.error(
                "reload failed", model=name, status=status, pause=recovery.pause, remedy=remedy
            )

    async def _cure(self, model: ServedModel, fault: Finding | None) -> None:
        """With no fault, it only cures a missing `do_sample`."""
        name, load = model.name, model.load
        search = CureSearch(
            self._loader,
            self._pipeline,
            model,
            lambda step: log.info("cure", model=name, step=step),
        )
        try:
            with contextlib.suppress(Busy):
                async with search.alone():
                    self._searches[name] = search
                    if model.load is load and (fault or load.links_tried):
                        await self._search(search, fault)
        finally:
            self._searches.pop(name, None)
            if search.stranded:
                log.error("the model could not be loaded as it was", model=name)

    async def _search(self, search: CureSearch, fault: Finding | None) -> None:
        loader, model, record = self._loader, search.model, search.record
        load, known = model.load, await loader.known_request(model)
        original = record.sent if loader.is_ours(model, record) else known
        if not known:
            return
        if not agrees(load.backend, model.name, original):
            model.log_once("not cured", cause="it was not loaded as its entry says")
            return
        if doubt := await loader.doubt_about(model, known):
            model.log_once("not cured", cause=doubt)
            return
        stamp = stamp_of(known)
        failed = [record.hopeless, self._given_up.get(model.name)]
        if stamp in (failed if fault else [record.links_failed]):
            return
        if not (fault or await search.link(original)):
            return
        while model.in_flight:
            await asyncio.sleep(0.05)
        if model.load is not load:
            return
        try:
            candidates = cures.candidates(original, dear=False) if fault else [{}]
            cured = await search.find(original, fault, candidates, known)
        except FAILURES as failure:
            cured = False
            if not isinstance(failure, LoadFailed):
                log.warning("the search for a cure ended early", model=model.name)
                return
        self.count("cures", model.name, "cured" if cured else "failed")
        if cured:
            log.warning("model cured", model=model.name, cure=record.note)
            return
        if fault:
            self._given_up[model.name] = stamp
            if all(each.verdict == "broken" for each in search.tried.values()):
                record.hopeless = stamp
        tried = {name: result.evidence for name, result in search.tried.items()}
        (log.error if fault else log.warning)("no cure helped", model=model.name, tried=tried)
