-- Format 1 to format 2. `absolute` is defined by sqlite.py; format 1 was never on PostgreSQL.

ALTER TABLE routes RENAME TO old_routes;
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

INSERT INTO routes SELECT id, feed, absolute(source), absolute(destination), 0, absolute('') FROM old_routes;
DROP TABLE old_routes;

ALTER TABLE missing ADD time REAL NOT NULL DEFAULT 0;
ALTER TABLE roster_checks ADD since REAL;
ALTER TABLE intents RENAME COLUMN receipts TO arrivals;
ALTER TABLE releases RENAME TO sidecar_uses;
DROP INDEX releases_by_source;
CREATE INDEX sidecar_uses_by_source ON sidecar_uses (route, source);

ALTER TABLE files ADD modified_ns INTEGER;
ALTER TABLE files ADD came_for TEXT;
ALTER TABLE files ADD grew_from INTEGER;
ALTER TABLE files ADD taken_from INTEGER;
ALTER TABLE files ADD gone TEXT;
-- A local identity was INODE:SIZE:NANOSECONDS, and an SFTP one file:SIZE:SECONDS.
UPDATE files
SET modified_ns = CAST(substr(identity, instr(identity, ':') + length(size) + 2) AS INTEGER)
    * CASE WHEN identity GLOB 'file:*' THEN 1000000000 ELSE 1 END
WHERE identity GLOB '*:[0-9]*:[0-9]*';
CREATE INDEX files_by_mtime ON files (modified_ns, source) WHERE outcome IN ('delivered', 'duplicate');
CREATE INDEX files_adopted ON files (modified_ns) WHERE outcome = 'adopted';
CREATE INDEX files_repeated ON files (came_for) WHERE came_for IS NOT NULL;
CREATE INDEX files_taken ON files (taken_from) WHERE taken_from IS NOT NULL;
CREATE INDEX files_gone ON files (route, date) WHERE gone IS NOT NULL;
