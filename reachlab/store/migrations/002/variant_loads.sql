-- The revision of each variant that a spec defined last. A later revision is an edit, which an unchanged file does not undo.
CREATE TABLE variant_loads (
    name TEXT PRIMARY KEY,
    revision INTEGER NOT NULL
) WITHOUT ROWID;

-- Format 1 did not record loads. A spec's variant was first stored when it was loaded.
INSERT INTO variant_loads SELECT name, revision FROM variants WHERE revision = 1;
