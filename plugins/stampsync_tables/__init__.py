"""The `merge` and `load` steps. Building one only checks its settings; the libraries load when it runs."""

from collections.abc import Iterator, Sequence

from stampsync.plugin import Delivered, Done, Job, Parked, Settings, Step, Steps, hookimpl, needs_extra
from stampsync_tables.options import LoadOptions, MergeOptions, read_load, read_merge


class Merge(Step):
    can_undo = True

    def __init__(self, settings: Settings) -> None:
        self.options: MergeOptions = read_merge(settings)
        self.folder = settings.folder
        _require("tables", "chardet", "pyarrow", "python_calamine")

    def run(self, job: Job) -> Iterator[Done | Parked]:
        from stampsync_tables.merge import merge

        return merge(job, self.options, self.folder)

    def forgotten(self, job: Job) -> Sequence[Delivered]:
        from stampsync_tables.output import Output

        return job.files if Output(self.folder, self.options.to.format_map(job.values), job).was_deleted() else ()

    def withdraw(self, job: Job, files: Sequence[Delivered]) -> Iterator[Done]:
        from stampsync_tables.output import Output

        output = Output(self.folder, self.options.to.format_map(job.values), job)
        if not job.files and output.remove():
            yield Done(files, str(output.path), 0, 0)


class Load(Step):
    def __init__(self, settings: Settings) -> None:
        self.options: LoadOptions = read_load(settings)
        self.per_file, self.can_undo = self.options.replace != "table", self.options.replace != "nothing"
        self.folder = settings.folder
        if self.options.url.startswith("postgresql+psycopg:"):
            _require("postgres", "psycopg")
        _require("tables", "chardet", "pyarrow", "python_calamine", "sqlalchemy")

    def run(self, job: Job) -> Iterator[Done | Parked]:
        from stampsync_tables.load import load

        return load(job, self.options, self.folder)

    def forgotten(self, job: Job) -> Sequence[Delivered]:
        from stampsync_tables.load import forgotten

        return forgotten(job, self.options, self.folder)

    def withdraw(self, job: Job, files: Sequence[Delivered]) -> Iterator[Done]:
        from stampsync_tables.load import withdraw

        return withdraw(job, files, self.options, self.folder)

    def check(self) -> None:
        from stampsync_tables.load import check

        check(self.options, self.folder)


def _require(extra: str, *modules: str) -> None:
    from importlib.util import find_spec

    with needs_extra(extra):
        for module in modules:
            if find_spec(module) is None:
                raise ModuleNotFoundError(name=module)


@hookimpl
def stampsync_steps() -> Steps:
    return {"merge": Merge, "load": Load}
