"""What `transfer` would do with a file, found out by reading only."""

from stampsync.engine.move.moves import Move, Result
from stampsync.engine.move.recorder import Recorder
from stampsync.engine.move.transfer import holds, newest_version
from stampsync.plugin import StampsyncError, Unreachable, checksum_of, explain
from stampsync.rules.names import origin, versioned


def predict(recorder: Recorder, move: Move, taken: dict[str, tuple[int, str]]) -> Result:
    """`taken` has the version and source of each name that this dry run has given out."""
    try:
        return _predict(recorder, move, taken)
    except Unreachable:
        raise
    except (StampsyncError, OSError) as error:
        return Result("failed", explain(error))


def _predict(recorder: Recorder, move: Move, taken: dict[str, tuple[int, str]]) -> Result:
    route = recorder.route

    def checksum(algorithm: str) -> str:
        return checksum_of(route.source.read(move.entry.path), algorithm)

    if move.earlier and checksum(move.earlier.arrival.checksum.partition(":")[0]) == move.earlier.arrival.checksum:
        return Result("unchanged" if route.keep_source else "finished")
    if move.name is None:
        return Result("deleted")
    recorder.look_up_names([move])
    if move.name in taken:
        newest, source = taken[move.name]
        move.held_by = source if origin(source) != origin(move.path) else None
        move.check_name_is_ours()
    elif newest := newest_version(route.destination, move.name, move.known_version):
        move.check_name_is_ours()
        if holds(route.destination, versioned(move.name, newest), move.entry.size, checksum(route.algorithm)):
            return Result("quarantined" if move.rejection else "duplicate", version=newest)
    taken[move.name] = (newest + 1, move.path)
    return Result("quarantined" if move.rejection else "delivered", version=newest + 1)
