-- Both a new ledger and a migrated one get these.

CREATE TABLE former_names (
    feed TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (feed, name)
) WITHOUT ROWID;

-- Mount points that a source or destination was on.
CREATE TABLE mounts (point TEXT PRIMARY KEY) WITHOUT ROWID;

-- What was learned of files that are still in a source, so that the next run need not wait or read again.
CREATE TABLE source_notes (
    feed TEXT NOT NULL,
    kind TEXT NOT NULL,
    path TEXT NOT NULL,
    version TEXT NOT NULL,
    note TEXT NOT NULL,
    PRIMARY KEY (feed, kind, path)
) WITHOUT ROWID;

-- Copies that are recorded as gone, and have yet to be deleted.
CREATE TABLE removals (file INTEGER PRIMARY KEY);

-- What people did that moved no file.
CREATE TABLE operations (
    id INTEGER PRIMARY KEY,
    feed TEXT NOT NULL,
    run INTEGER NOT NULL,
    time REAL NOT NULL,
    event TEXT NOT NULL,
    date TEXT NOT NULL,
    subject TEXT NOT NULL,
    reason TEXT
);

-- What steps keep for themselves.
CREATE TABLE notes (
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    note TEXT NOT NULL,
    PRIMARY KEY (scope, key)
) WITHOUT ROWID;
