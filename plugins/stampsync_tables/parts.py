"""Which part of a merge came from which file, so that the next merge need read only the files that are new."""

import contextlib
import importlib.metadata
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import BinaryIO

import msgspec

from stampsync.plugin import Delivered, Job
from stampsync_tables.files import FileSheet, by_file
from stampsync_tables.options import MergeOptions
from stampsync_tables.output import Output, short_hash
from stampsync_tables.values import Column

_DATES_KEPT = 3


class Part(msgspec.Struct, gc=False):
    """What one file has put in the output."""

    kind: str
    """The same for files with the same headers and mode."""
    rows: int = 0
    length: int = 0
    """In bytes for CSV, and in rows for Parquet."""


class _Index(msgspec.Struct):
    """It goes into the ledger, so it has hashes of the columns' names, which may be secret."""

    settings: str = ""
    layout: str = ""
    output: str = ""
    kinds: list[str] = []
    # These have an item for each file, in order.
    stamps: list[int | None] = []
    kind_numbers: list[int] = []
    rows: list[int] = []
    lengths: list[int] = []


class Parts(contextlib.ExitStack):
    """A job's files, as runs of those that the present output has, and others that must be read."""

    def __init__(self, job: Job, options: MergeOptions, output: Output) -> None:
        super().__init__()
        self._job, self._output, self._settings = job, output, short_hash(f"{_release()} {options}")
        self._key = f"parts {short_hash(f'{job.feed} {options.to}')} {job.date.toordinal() % _DATES_KEPT}"
        self._old = _Index()
        self.present: BinaryIO | None = None
        self._order: Sequence[range | Delivered] = job.files
        self._samples: dict[int, Delivered] = {}
        with contextlib.suppress(msgspec.DecodeError):
            self._old = msgspec.json.decode(job.notes.get(self._key) or "", type=_Index)
        if self._old.settings == self._settings and not job.again:
            self.present = self.enter_context(output.open_if_it_has(self._old.output))
        if self.present:
            self._find_runs()

    @property
    def to_open(self) -> list[Delivered]:
        """The files to be read, and the first of each kind among the others, whose header stands for them all."""
        files = [*self._samples.values(), *(one for one in self._order if not isinstance(one, range))]
        return sorted(files, key=lambda file: file.key)

    def still_fit(self, sheets: Iterable[FileSheet], layout: Mapping[str, Column]) -> bool:
        """Tell whether a merge of these sheets would write the runs as the present output has them."""
        keys = {sheet.file.key for sheet in sheets}
        is_same = short_hash(str(layout)) == self._old.layout
        return not self._samples or (is_same and all(file.key in keys for file in self._samples.values()))

    def read_all(self) -> list[Delivered]:
        """Reuse nothing, and give the further files to open."""
        opened = {file.key for file in self.to_open}
        self._order, self._samples = self._job.files, {}
        return [file for file in self._job.files if file.key not in opened]

    def plan(self, sheets: Iterable[FileSheet]) -> list[range | FileSheet]:
        """List what the output is made of: these sheets, and ranges of the present output after its header."""
        by_key = {some[0].file.key: some for some in by_file(sheets)}
        starts = [0, *itertools.accumulate(self._old.lengths)]
        plan: list[range | FileSheet] = []
        for one in self._order:
            plan += [range(starts[one.start], starts[one.stop])] if isinstance(one, range) else by_key.get(one.key, [])
        return plan

    def save(self, layout: Mapping[str, Column], written: Mapping[str, Part], output_hash: str) -> int:
        """Note the new output's parts, and count its rows. `written` has the files that were read, by key."""
        old, new = self._old, _Index(self._settings, short_hash(str(layout)), output_hash)
        kinds = {kind: number for number, kind in enumerate(old.kinds if self._samples else ())}
        for one in self._order:
            if isinstance(one, range):
                for field in ("stamps", "kind_numbers", "rows", "lengths"):
                    getattr(new, field).extend(getattr(old, field)[one.start : one.stop])
            elif part := written.get(one.key):
                new.stamps.append(one.stamp)
                new.kind_numbers.append(kinds.setdefault(part.kind, len(kinds)))
                new.rows.append(part.rows)
                new.lengths.append(part.length)
        new.kinds = list(kinds)
        if self._output.can_be_opened:
            self._job.notes.put(self._key, msgspec.json.encode(new).decode())
        return sum(new.rows)

    def merged(self, written: Collection[str]) -> Sequence[Delivered]:
        """List the files that the new output has."""
        left_out = {file.key for file in self.to_open}.difference(written)
        return [file for file in self._job.files if file.key not in left_out] if left_out else self._job.files

    def _find_runs(self) -> None:
        files, places = self._job.files, dict(zip(self._old.stamps, itertools.count()))
        places.pop(None, None)
        shifts = [None if (place := places.get(file.stamp)) is None else place - at for at, file in enumerate(files)]
        order: list[range | Delivered] = []
        start = 0
        for shift, alike in itertools.groupby(shifts):
            stop = start + len(list(alike))
            if shift is None:
                order += files[start:stop]
            else:
                order.append(range(start + shift, stop + shift))
                kinds = self._old.kind_numbers[start + shift : stop + shift]
                self._samples |= {kind: files[start + kinds.index(kind)] for kind in set(kinds) - self._samples.keys()}
            start = stop
        self._order = order


@cache
def _release() -> str:
    """Another one may read a file differently."""
    return importlib.metadata.version("stampsync")
