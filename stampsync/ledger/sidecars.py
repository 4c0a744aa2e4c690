"""Which markers and checksum files have been used."""

from collections.abc import Sequence

from stampsync.ledger.database import Database


class SidecarUses:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, route: int, uses: Sequence[tuple[str, str, str, str]]) -> None:
        """Each is a sidecar's path and version, and the path and identity of the file that it lets go."""
        sql = """INSERT INTO sidecar_uses VALUES ... ON CONFLICT (route, sidecar, source) DO UPDATE
                 SET used_ns = CASE sidecar_uses.sidecar_version WHEN excluded.sidecar_version
                               THEN sidecar_uses.used_ns END,
                     sidecar_version = excluded.sidecar_version, identity = excluded.identity"""
        self._db.insert(sql, list({(use[0], use[2]): (route, *use, None) for use in uses}.values()))

    def mark_used(self, route: int, sources: Sequence[str], time_ns: int) -> None:
        sql = """UPDATE sidecar_uses INDEXED BY sidecar_uses_by_source SET used_ns = ?
                 WHERE route = ? AND used_ns IS NULL AND source IN (...)"""
        self._db.rows_among(sql, time_ns, route, among=sources)

    def of(self, route: int, sidecar: str, version: str) -> tuple[dict[str, str], int | None]:
        """Give the identity of each file that this version has let go, and when the first of them was delivered."""
        sql = (
            "SELECT source, identity, used_ns FROM sidecar_uses WHERE route = ? AND sidecar = ? AND sidecar_version = ?"
        )
        rows = self._db.rows(sql, route, sidecar, version)
        first_use = min((used for _, _, used in rows if used is not None), default=None)
        return {source: identity for source, identity, _ in rows}, first_use

    def all(self, route: int, among: Sequence[str] | None = None) -> dict[str, set[str]]:
        """Map each sidecar on record to those of its versions that were used."""
        sql = "SELECT DISTINCT sidecar, sidecar_version, used_ns IS NOT NULL FROM sidecar_uses WHERE route = ?"
        found: dict[str, set[str]] = {}
        if among is None:
            rows = self._db.rows(sql, route)
        else:
            rows = self._db.rows_among(f"{sql} AND sidecar IN (...)", route, among=among)
        for sidecar, version, used in rows:
            found.setdefault(sidecar, set()).update([version] if used else [])
        return found

    def forget(self, route: int, sidecars: Sequence[str]) -> None:
        self._db.rows_among("DELETE FROM sidecar_uses WHERE route = ? AND sidecar IN (...)", route, among=sidecars)
