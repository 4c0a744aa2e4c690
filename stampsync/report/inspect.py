"""What `inspect` finds. Children are printed as they are listed, so there may be any number of them."""

import datetime as dt
from collections.abc import Iterator

from msgspec.structs import asdict

from stampsync.plugin import printable, to_json
from stampsync.query.inspect import Inspection


def inspection_as_json(inspection: Inspection) -> Iterator[bytes]:
    """Yield the pieces of one object."""
    window = {} if inspection.in_window is None else {"in_window": inspection.in_window}
    head = to_json(asdict(inspection.facts) | window)
    if inspection.facts.type != "folder":
        yield head + b"\n"
        return
    children = map(to_json, inspection.children())
    first = next(children, b"")  # A folder that cannot be read fails here, before half an object is printed.
    yield head[:-1] + b',"children":[' + first
    yield from (b"," + child for child in children)
    yield b"]}\n"


def inspection_as_text(inspection: Inspection) -> Iterator[str]:
    facts = inspection.facts
    yield f"name      {printable(facts.name)}"
    yield f"exists    {'yes' if facts.exists else 'no'}"
    if not facts.exists:
        return
    yield f"type      {facts.type}"
    if facts.size is not None:
        yield f"size      {facts.size:,}"
    yield f"created   {_when(facts.created)}"
    yield f"modified  {_when(facts.modified)}{' (outside the window)' * (inspection.in_window is False)}"
    if facts.type == "folder":
        count = 0
        for child in inspection.children():
            count += 1
            size = "" if child.size is None else f"{child.size:,}"
            yield f"  {child.type:6} {size:>15}  {_when(child.modified):25}  {printable(child.name)}"
        yield f"children  {count:,}"


def _when(moment: dt.datetime | None) -> str:
    return moment.isoformat(" ", "seconds") if moment else "unknown"
