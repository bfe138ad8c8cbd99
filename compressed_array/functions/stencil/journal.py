"""The record of a run in its fields' files, from which all of them resume at one step.

The commit of the last file decides. Before it, each other file commits revocably, with its record
before that one; so a file that a crash leaves ahead of the last can be taken back.
"""

import dataclasses
import hashlib
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...array.lifetime import roll_back
from ...codecs.base import Array
from ...engine.flash_store import FlashStore
from ...engine.storage import Storage
from ...outofcore.tune.stencil_plan import StencilPlan
from .job import StencilJob

Record = dict[str, Any]

_KEY = "stencil"
_PLAN_FIELDS = [field.name for field in dataclasses.fields(StencilPlan) if field.compare]
_LONGEST_MERGED = 2**24
_ADVICE = "without resume=True, a new run starts from there"


def _store_of(storage: Storage) -> FlashStore:
    assert isinstance(storage.store, FlashStore)
    return storage.store


def _record_of(store: FlashStore) -> Record:
    return dict(store.metadata.get(_KEY, {}))


def _is_finished(record: Record) -> bool:
    return bool(record["steps_done"] >= record["steps"] or record.get("stopped"))


class Journal:
    """Commits the files of a run together. `views` and `inputs` name its fields and other data."""

    def __init__(
        self, storages: Sequence[Storage], job: StencilJob, views: Sequence[Any], inputs: list[str]
    ) -> None:
        self._storages, self._views = storages, views
        self._stores = list(map(_store_of, storages))
        self._run: Record = {}
        self.follow(job, inputs)
        self._run["first"] = [self._run["problem"], inputs]
        self._pieces: list[range] = []  # the steps whose traces each attachment holds
        self._begun, self._latest = False, ""  # the name of the last commit that was attempted
        self.done, self.stopped, self.owes_callback = 0, False, False
        self.plan: StencilPlan | None = None

    def follow(self, job: StencilJob, inputs: list[str]) -> None:
        """Record these from the next commit on, since they are what a resumed run must have."""
        what = repr((job.rule.fingerprint(), job.boundaries, job.cval, *self._views))
        problem = hashlib.sha256(what.encode()).hexdigest()
        self._job = job
        self._run |= {"problem": problem, "steps": job.steps, "inputs": inputs}

    def resume(self, traces: Sequence[Array]) -> None:
        """Take up the recorded run, if there is one and this is the same call."""
        for storage in self._storages:
            storage.write_back()
        self._reconcile()
        records = list(map(_record_of, self._stores))
        unfinished = [bool(record) and not _is_finished(record) for record in records]
        for store, record in zip(self._stores, records, strict=True):
            if difference := self._difference(store, record, records[-1]):
                if not any(unfinished):
                    return
                stalled = records[unfinished.index(True)]
                state = f"{stalled['steps_done']} of {stalled['steps']} steps"
                raise ValueError(
                    f"the run has had {state}, but {store.file.name} {difference}; {_ADVICE}"
                )
        last = records[-1]
        self.done, self.plan = last["steps_done"], StencilPlan(**last["plan"])
        self._run["first"] = last.get("first", self._run["first"])
        self.stopped, self.owes_callback = last.get("stopped", False), last.get("calling", False)
        self._check_rounding()
        self._read_traces(traces)

    def _facts(self, store: FlashStore) -> Record:
        return {"place": self._stores.index(store), "blocks": store.digest()}

    def _difference(self, store: FlashStore, record: Record, last: Record) -> str | None:
        if not record:
            return "has no record of it"
        now = self._run | self._facts(store) | {"commit": last.get("commit")}
        if _is_finished(record) and record.get("first") == now["first"]:
            now |= {key: record[key] for key in ("problem", "inputs")}  # as callbacks left them
        differences = {
            "problem": "was advanced with another rule, boundary, view or set of fields",
            "place": "had another place among the fields",
            "steps": f"can't resume it as a run of {self._job.steps}",
            "inputs": "was advanced with other coefficients, sources or probes (pass them as any "
            "callback left them)",
            "blocks": "has been written to since",
            "commit": "is not at the same step of the same run as the other fields",
        }
        changed = (
            text for key, text in differences.items() if record.get(key, now[key]) != now[key]
        )
        return next(changed, None)

    def _check_rounding(self) -> None:
        assert self.plan
        lossy = any(storage.codec.is_lossy(storage.dtype) for storage in self._storages)
        if lossy and self._job.plan and self._job.plan.time_block != self.plan.time_block:
            raise ValueError(
                f"the run has had {self.done} steps, rounded every {self.plan.time_block}; a plan "
                "with another time_block would change the result, so leave plan= out"
            )

    def _reconcile(self) -> None:
        """Take back the files whose last commit the last file didn't follow."""
        decided = _record_of(self._stores[-1]).get("commit")
        for storage, store in zip(self._storages[:-1], self._stores, strict=False):
            record, previous = _record_of(store), store.file.previous
            if (
                previous is not None
                and record.get("problem") == self._run["problem"]
                and record.get("follows", "") == decided
                and record["blocks"] == store.digest()
            ):
                storage.forget()
                store.file.restore(previous)
                store.set_metadata(_KEY, record["before"] or None)
                store.commit()

    def begin(self, plan: StencilPlan, traces: Sequence[Array]) -> None:
        """Commit earlier writes, which must survive a rollback, and replace any older record."""
        self._run["plan"] = {name: getattr(plan, name) for name in _PLAN_FIELDS}
        for storage in self._storages:
            storage.flush()
        self._begun = True
        if self.plan is None:
            self._stores[-1].file.attach(0)
            self.commit(0, traces)

    def commit(
        self, done: int, traces: Sequence[Array], calling: bool = False, stopped: bool = False
    ) -> None:
        """Record that the fields have had `done` steps, and whether the callback is yet to run."""
        *others, last = self._stores
        progress: Record = {"steps_done": done, "calling": calling, "stopped": stopped}
        self._latest = os.urandom(8).hex()
        progress |= self._run | {"commit": self._latest}
        records = []
        for storage, store in zip(self._storages, self._stores, strict=True):
            storage.write_back()
            storage.coder.record_history()
            records.append(progress | self._facts(store))
        follows = _record_of(last).get("commit")
        for store, record in zip(others, records, strict=False):
            store.set_metadata(_KEY, record | {"follows": follows, "before": _settled(store)})
            store.commit(revocable=True)
        self._write_traces(done, traces)
        last.set_metadata(_KEY, records[-1])
        last.commit()
        for store, record in zip(others, records, strict=False):
            store.set_metadata(_KEY, record)
            store.commit()  # which frees the blocks of the pass before
        self.done = done

    def _write_traces(self, done: int, traces: Sequence[Array]) -> None:
        """Attach the new rows. Short attachments merge, so that their list stays short."""
        rows, row_bytes = range(self.done, done), sum(trace[:1].nbytes for trace in traces)
        if not rows or not row_bytes:
            return
        pieces = self._pieces
        while pieces and len(pieces[-1]) <= len(rows) < _LONGEST_MERGED // row_bytes:
            rows = range(pieces.pop().start, done)
        parts = [trace[rows.start : done].astype(trace.dtype.newbyteorder("<")) for trace in traces]
        self._stores[-1].file.attach(len(pieces), b"".join(part.tobytes() for part in parts))
        pieces.append(rows)

    def _read_traces(self, traces: Sequence[Array]) -> None:
        if not (row_bytes := sum(trace[:1].nbytes for trace in traces)):
            return
        streams = self._stores[-1].file.attachments()
        edges = [0, *itertools.accumulate(len(stream) // row_bytes for stream in streams)]
        if edges[-1] != self.done:
            raise ValueError(f"{self._stores[-1].file.name} has lost the run's traces; {_ADVICE}")
        self._pieces = list(itertools.starmap(range, itertools.pairwise(edges)))
        for rows, stream in zip(self._pieces, streams, strict=True):
            offset = 0
            for part in (trace[rows.start : rows.stop] for trace in traces):
                stored = np.ndarray(part.shape, part.dtype.newbyteorder("<"), stream, offset)
                part[...], offset = stored, offset + part.nbytes

    def abandon(self) -> None:
        """Return to the last step that all the files committed."""
        if self._begun and not any(store.file.unusable for store in self._stores):
            for storage in self._storages:
                roll_back(storage)
            self._reconcile()
            if (record := _record_of(self._stores[-1])).get("commit") == self._latest:
                self.done = record["steps_done"]


def _settled(store: FlashStore) -> Record:
    return {key: v for key, v in _record_of(store).items() if key not in ("follows", "before")}
