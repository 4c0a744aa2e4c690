-- Format 2. Times are Unix seconds and dates are ISO text. postgres_sql.py has the words that PostgreSQL gets instead.

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    started REAL NOT NULL,
    command TEXT NOT NULL,
    "user" TEXT NOT NULL,
    host TEXT NOT NULL
);

-- A feed has a route for each pair of places that it has had.
CREATE TABLE routes (
    id INTEGER PRIMARY KEY,
    feed TEXT NOT NULL,
    source TEXT NOT NULL,
    destination TEXT NOT NULL,
    one_off INTEGER NOT NULL,  -- the feed is in no config, so it is known by its places and not by its name
    home TEXT NOT NULL         -- the state folder's parent, so that a project can be moved whole
);
CREATE INDEX routes_by_feed ON routes (feed);
CREATE INDEX routes_by_source ON routes (source);
CREATE INDEX routes_by_destination ON routes (destination);

-- Copies that are about to get their final names: a MessagePack list of arrivals.
CREATE TABLE intents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    route INTEGER NOT NULL,
    arrivals BLOB NOT NULL
);

-- One row for each arrival that was dealt with.
CREATE TABLE files (
    id INTEGER PRIMARY KEY,
    route INTEGER NOT NULL,
    run INTEGER NOT NULL,
    time REAL NOT NULL,
    outcome TEXT NOT NULL,     -- see arrivals.py
    date TEXT NOT NULL,
    source TEXT NOT NULL,      -- relative to the route's source
    name TEXT,                 -- the first version's path, relative to the route's destination
    version INTEGER NOT NULL,
    size INTEGER NOT NULL,
    checksum TEXT NOT NULL,
    fields TEXT NOT NULL,      -- JSON, or empty
    identity TEXT NOT NULL,
    changed_ns INTEGER,
    hidden INTEGER NOT NULL,   -- the source was in a hideout
    reason TEXT,
    removed_time REAL,         -- NULL while the source is there
    removed_run INTEGER,       -- NULL if it was found to be gone
    modified_ns INTEGER,       -- the mtime that the sender gave it
    came_for TEXT,             -- the date that a repeat would have had as a new file
    grew_from INTEGER,         -- the version that it was before its writer went on
    taken_from INTEGER,        -- the row whose copy a person moved here; 0 for a reject in the source
    gone TEXT                  -- moved or pruned, if its copy was taken away on purpose
);
CREATE INDEX files_by_date ON files (route, date);
CREATE INDEX files_by_name ON files (name);
CREATE INDEX files_by_run ON files (run);
-- All but empty, so deliveries do not pay for it: nearly every source is removed by the run that delivered it.
CREATE INDEX files_removed_later ON files (removed_run) WHERE removed_run != run;
CREATE INDEX files_unremoved ON files (route, source) WHERE removed_time IS NULL;
CREATE INDEX files_by_mtime ON files (modified_ns, source) WHERE outcome IN ('delivered', 'duplicate');
CREATE INDEX files_adopted ON files (modified_ns) WHERE outcome = 'adopted';
CREATE INDEX files_repeated ON files (came_for) WHERE came_for IS NOT NULL;
CREATE INDEX files_taken ON files (taken_from) WHERE taken_from IS NOT NULL;
CREATE INDEX files_gone ON files (route, date) WHERE gone IS NOT NULL;

-- Which version of a marker or checksum file let which file go.
CREATE TABLE sidecar_uses (
    route INTEGER NOT NULL,
    sidecar TEXT NOT NULL,
    sidecar_version TEXT NOT NULL,
    source TEXT NOT NULL,
    identity TEXT NOT NULL,
    used_ns INTEGER,
    PRIMARY KEY (route, sidecar, source)
) WITHOUT ROWID;
CREATE INDEX sidecar_uses_by_source ON sidecar_uses (route, source);

-- What is wrong now, so that only a change is announced.
CREATE TABLE problems (
    feed TEXT NOT NULL,
    area TEXT NOT NULL,        -- feed, file, step or notify
    subject TEXT NOT NULL,
    event TEXT NOT NULL,
    date TEXT,
    fields TEXT NOT NULL,
    reason TEXT NOT NULL,
    since REAL NOT NULL,
    PRIMARY KEY (feed, area, subject)
) WITHOUT ROWID;

-- Expected files that were reported missing and have not come.
CREATE TABLE missing (
    feed TEXT NOT NULL,
    date TEXT NOT NULL,
    key TEXT NOT NULL,
    time REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (feed, date, key)
) WITHOUT ROWID;

CREATE TABLE roster_checks (
    feed TEXT PRIMARY KEY,
    time REAL NOT NULL,
    since REAL                 -- that check was of the deadlines after this
) WITHOUT ROWID;

-- Dates that files came for, until the roster or the steps have caught up with them.
CREATE TABLE follow_ups (
    feed TEXT NOT NULL,
    task TEXT NOT NULL,
    date TEXT NOT NULL,
    last_file INTEGER NOT NULL,
    PRIMARY KEY (feed, task, date)
) WITHOUT ROWID;

CREATE TABLE step_results (
    feed TEXT NOT NULL,
    step TEXT NOT NULL,
    date TEXT NOT NULL,
    file INTEGER NOT NULL,
    parked TEXT,               -- the reason, if the step could not read the file
    PRIMARY KEY (feed, step, date, file)
) WITHOUT ROWID;

CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    notifier TEXT NOT NULL,
    feed TEXT NOT NULL,
    time REAL NOT NULL,
    event TEXT NOT NULL        -- JSON
);
CREATE INDEX outbox_by_notifier ON outbox (notifier, feed);
