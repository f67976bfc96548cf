"""The store's tables. A released migration never changes: add another."""

import json
import shlex
import sqlite3

from qdeck_store.errors import StoreError
from qdeck_store.text.safe import storable

MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;

    CREATE TABLE clusters (
        name TEXT PRIMARY KEY, scheduler TEXT NOT NULL, host TEXT, position INTEGER NOT NULL,
        configured INTEGER NOT NULL, read_only INTEGER NOT NULL, is_default INTEGER NOT NULL,
        health TEXT NOT NULL, error TEXT, polled_at REAL, fresh_until REAL,
        poll_rate REAL, request_rate REAL, profile TEXT NOT NULL
    ) WITHOUT ROWID;

    -- Live jobs and history. A job leaves the board (archived = 1) some time after it ends;
    -- tasks go with their array, and are never marked themselves.
    CREATE TABLE jobs (
        uid INTEGER PRIMARY KEY AUTOINCREMENT, cluster TEXT NOT NULL, id TEXT NOT NULL,
        archived INTEGER NOT NULL DEFAULT 0, parent_uid INTEGER, state TEXT NOT NULL,
        name TEXT, user TEXT, native_state TEXT, reason TEXT, queue TEXT,
        slots INTEGER, nodes INTEGER, memory INTEGER, time_limit INTEGER, gpus INTEGER,
        submitted_at REAL, started_at REAL, ended_at REAL, exit_code INTEGER, signal INTEGER,
        parent_id TEXT, task_id TEXT, tasks TEXT, hosts TEXT, priority INTEGER, restarts INTEGER,
        cause TEXT, cpu_time REAL, peak_memory INTEGER, left_at REAL, killed_at REAL,
        tag TEXT, workdir TEXT, stdout TEXT, stderr TEXT, url TEXT, extra TEXT
    );
    CREATE INDEX jobs_by_id ON jobs (id, cluster);
    CREATE INDEX jobs_by_parent ON jobs (parent_uid, state) WHERE parent_uid IS NOT NULL;
    CREATE INDEX jobs_on_board ON jobs (state, cluster, queue, slots, tasks) WHERE archived = 0 AND parent_uid IS NULL;
    CREATE INDEX jobs_archived ON jobs (coalesce(ended_at, left_at)) WHERE archived = 1;
    -- The dashboard's default order. It covers what the board is sorted and searched by.
    CREATE INDEX jobs_live_first ON jobs (
        uid - (state IN ('failed', 'cancelled', 'ended', 'succeeded')) * 1000000000000, state, name, id, user, queue,
        cluster, slots, nodes, gpus, memory, time_limit, priority, submitted_at, started_at, ended_at, left_at, tasks,
        exit_code, archived, parent_uid
    ) WHERE archived = 0 AND parent_uid IS NULL;
    CREATE INDEX jobs_by_end ON jobs (coalesce(ended_at, left_at, 0))
        WHERE parent_uid IS NULL AND state IN ('failed', 'cancelled', 'ended', 'succeeded');

    -- The text that archived jobs can be found by, for each 128 uids, so that a search skips nearly all of history.
    CREATE TABLE history_words (block INTEGER PRIMARY KEY, words TEXT NOT NULL);
    CREATE TRIGGER note_words AFTER UPDATE OF archived ON jobs WHEN new.archived AND new.parent_uid IS NULL BEGIN
        INSERT INTO history_words VALUES (new.uid / 128, '') ON CONFLICT DO NOTHING;
        UPDATE history_words SET words = words || (
            SELECT coalesce(group_concat(word || ' ', ''), '') FROM (
                SELECT new.id AS word UNION ALL SELECT new.name UNION ALL SELECT new.user UNION ALL SELECT new.queue
                UNION ALL SELECT new.cluster UNION ALL SELECT new.state UNION ALL SELECT new.tasks
                UNION ALL SELECT new.cause UNION ALL SELECT 'exit=' || new.exit_code || ';'
            ) WHERE word = new.id OR NOT instr(words, word)
        ) WHERE block = new.uid / 128;
    END;

    CREATE TABLE state_changes (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, job_uid INTEGER NOT NULL, at REAL NOT NULL,
        old_state TEXT, new_state TEXT NOT NULL, reason TEXT
    );
    CREATE INDEX state_changes_by_job ON state_changes (job_uid);

    -- status: sending, accepted, refused, or lost (never seen on the cluster).
    CREATE TABLE submissions (
        tag TEXT PRIMARY KEY, cluster TEXT NOT NULL, created_at REAL NOT NULL, status TEXT NOT NULL,
        spec TEXT NOT NULL, receipt TEXT, job_uid INTEGER, error TEXT
    );
    CREATE INDEX submissions_by_job ON submissions (job_uid);

    CREATE TABLE nodes (
        cluster TEXT NOT NULL, name TEXT NOT NULL, state TEXT NOT NULL,
        slots_total INTEGER, slots_used INTEGER, slots_free INTEGER, gpus_total INTEGER, gpus_used INTEGER,
        memory_total INTEGER, memory_used INTEGER, pools TEXT NOT NULL, native_state TEXT, reason TEXT,
        PRIMARY KEY (cluster, name)
    );

    CREATE TABLE pools (
        cluster TEXT NOT NULL, name TEXT NOT NULL, state TEXT NOT NULL,
        slots_total INTEGER, slots_used INTEGER, slots_free INTEGER, slots_waiting INTEGER,
        nodes INTEGER, target_nodes INTEGER, time_limit INTEGER, cores_per_slot INTEGER,
        parallel_environments TEXT NOT NULL, warnings TEXT NOT NULL, details TEXT NOT NULL, alerts TEXT NOT NULL,
        PRIMARY KEY (cluster, name)
    );

    -- node is '' for a shared file system, as a key can't hold NULL.
    CREATE TABLE scratch (
        cluster TEXT NOT NULL, node TEXT NOT NULL, path TEXT NOT NULL,
        bytes_total INTEGER, bytes_used INTEGER, bytes_free INTEGER, measured_at REAL,
        inodes_total INTEGER, inodes_used INTEGER, quota_bytes INTEGER, quota_used INTEGER,
        quota_inodes INTEGER, quota_inodes_used INTEGER, quota_grace TEXT, error TEXT,
        PRIMARY KEY (cluster, node, path)
    );

    CREATE TABLE scratch_samples (
        cluster TEXT NOT NULL, node TEXT NOT NULL, path TEXT NOT NULL, at REAL NOT NULL,
        bytes_used INTEGER, bytes_free INTEGER,
        PRIMARY KEY (cluster, node, path, at)
    ) WITHOUT ROWID;

    CREATE TABLE load_samples (
        cluster TEXT NOT NULL, at REAL NOT NULL, slots_total INTEGER, slots_used INTEGER, jobs_waiting INTEGER,
        PRIMARY KEY (cluster, at)
    ) WITHOUT ROWID;

    CREATE TABLE alerts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, event TEXT NOT NULL, summary TEXT NOT NULL,
        refs TEXT NOT NULL, cluster TEXT NOT NULL
    );

    -- status: due, sending, sent or dropped.
    CREATE TABLE deliveries (
        alert_id INTEGER NOT NULL, target TEXT NOT NULL, status TEXT NOT NULL, tries INTEGER NOT NULL,
        due_at REAL NOT NULL, error TEXT,
        PRIMARY KEY (alert_id, target)
    ) WITHOUT ROWID;

    -- What has been alerted about and still holds.
    CREATE TABLE conditions (
        cluster TEXT NOT NULL, key TEXT NOT NULL, job_uid INTEGER,
        PRIMARY KEY (cluster, key)
    ) WITHOUT ROWID;
    """,
    """
    -- What the job's own script wrote about it, as JSON. NULL until that has been read.
    ALTER TABLE jobs ADD COLUMN record TEXT;
    -- These two are JSON lists.
    ALTER TABLE jobs ADD COLUMN earlier_runs TEXT;
    ALTER TABLE jobs ADD COLUMN scheduler_warnings TEXT;
    ALTER TABLE jobs ADD COLUMN other_exit_code INTEGER;
    ALTER TABLE jobs ADD COLUMN instance TEXT;
    ALTER TABLE jobs ADD COLUMN may_get_tasks INTEGER;

    -- How many seconds the cluster's clock is ahead of this machine's. All times in `jobs` are by the cluster's.
    ALTER TABLE clusters ADD COLUMN clock_offset REAL NOT NULL DEFAULT 0;
    -- `health` and `error` are about the listing of jobs. Each other question fails on its own.
    ALTER TABLE clusters ADD COLUMN capacity_at REAL;
    ALTER TABLE clusters ADD COLUMN capacity_fresh_until REAL;
    ALTER TABLE clusters ADD COLUMN capacity_error TEXT;
    ALTER TABLE clusters ADD COLUMN accounting_error TEXT;
    ALTER TABLE clusters ADD COLUMN scratch_error TEXT;
    UPDATE clusters SET capacity_at = polled_at, capacity_fresh_until = fresh_until;
    -- By the cluster's clock: jobs that ended before the first are history and no news, and accounting was last
    -- read at the second. History from the third on is still to be imported, unless it is NULL.
    ALTER TABLE clusters ADD COLUMN watched_since REAL;
    ALTER TABLE clusters ADD COLUMN accounted_until REAL;
    ALTER TABLE clusters ADD COLUMN unread_since REAL DEFAULT 0;
    UPDATE clusters SET watched_since = polled_at, accounted_until = polled_at;

    -- Arrays that may have tasks which qdeck never saw. `doubt` says why accounting can't tell.
    CREATE TABLE partial_arrays (
        uid INTEGER PRIMARY KEY, seen_at REAL NOT NULL, was_listed INTEGER NOT NULL, is_history INTEGER NOT NULL,
        asked_at REAL, doubt TEXT
    );
    INSERT INTO partial_arrays SELECT uid, 0, 1, 0, NULL, NULL FROM jobs
        WHERE archived = 0 AND parent_uid IS NULL AND tasks NOT NULL AND tag IS NULL
        AND state NOT IN ('failed', 'cancelled', 'ended', 'succeeded');

    -- These three outlast the history, because a job's folder does.
    -- What each submit was sent. `files` is JSON under zlib, here and in `copies`.
    CREATE TABLE manifests (
        tag TEXT PRIMARY KEY, cluster TEXT NOT NULL, folder TEXT NOT NULL, is_own_folder INTEGER NOT NULL,
        since REAL, sent_at REAL, files BLOB NOT NULL
    );

    -- The last copy of each of a folder's files, to or from each place on this machine.
    CREATE TABLE copies (
        cluster TEXT NOT NULL, folder TEXT NOT NULL, files BLOB NOT NULL,
        PRIMARY KEY (cluster, folder)
    );

    -- What `fetch` needs of the user's jobs that have left the history.
    CREATE TABLE old_jobs (
        uid INTEGER PRIMARY KEY, cluster TEXT NOT NULL, id TEXT NOT NULL, state TEXT NOT NULL, tag TEXT,
        workdir TEXT NOT NULL, submitted_at REAL, restarts INTEGER
    );
    CREATE INDEX old_jobs_by_id ON old_jobs (id, cluster);
    """,
    """
    -- What the job runs, as one shell-quoted line.
    ALTER TABLE jobs ADD COLUMN command TEXT;

    ALTER TABLE pools ADD COLUMN max_nodes INTEGER;
    ALTER TABLE pools ADD COLUMN billed_nodes INTEGER;
    ALTER TABLE pools ADD COLUMN cost_per_hour REAL;
    """,
    """
    -- Whether `clean` has removed the folder.
    ALTER TABLE manifests ADD COLUMN is_removed INTEGER NOT NULL DEFAULT 0;

    -- What a job shares with others on its cluster. `origin` and `parts` are JSON.
    CREATE TABLE snapshots (
        tag TEXT PRIMARY KEY, cluster TEXT NOT NULL, folder TEXT NOT NULL, origin TEXT NOT NULL, store TEXT,
        made_at REAL, parts TEXT NOT NULL, environment TEXT
    );
    CREATE INDEX snapshots_by_folder ON snapshots (cluster, folder);

    -- Jobs whose results the daemon brings. `root` and `folder` are JSON. state: due, here, too-large or incomplete.
    CREATE TABLE results (
        tag TEXT PRIMARY KEY, root TEXT NOT NULL, folder TEXT NOT NULL, state TEXT NOT NULL, note TEXT
    );
    CREATE INDEX results_due ON results (tag) WHERE state = 'due';

    -- Jobs that run a notebook or a kept shell for the user. kind: notebook or shell.
    CREATE TABLE servers (tag TEXT PRIMARY KEY, kind TEXT NOT NULL);

    -- Ports of this machine that lead to a job's node.
    CREATE TABLE forwards (
        local_port INTEGER PRIMARY KEY, job_uid INTEGER NOT NULL, port INTEGER NOT NULL, is_notebook INTEGER NOT NULL
    );
    """,
    """
    ALTER TABLE jobs ADD COLUMN gpu_type TEXT;
    ALTER TABLE jobs ADD COLUMN account TEXT;
    ALTER TABLE jobs ADD COLUMN qos TEXT;
    ALTER TABLE jobs ADD COLUMN reservation TEXT;

    -- JSON lists of [type, total, free].
    ALTER TABLE nodes ADD COLUMN gpu_types TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE pools ADD COLUMN gpu_types TEXT NOT NULL DEFAULT '[]';

    -- `facts` is the whole limit, as JSON. The other columns are for sorting and filtering.
    CREATE TABLE limits (
        cluster TEXT NOT NULL, position INTEGER NOT NULL, kind TEXT NOT NULL, scope TEXT NOT NULL, name TEXT NOT NULL,
        fullness REAL NOT NULL, facts TEXT NOT NULL,
        PRIMARY KEY (cluster, position)
    );
    """,
    """
    -- `after` is a JSON list, and `params` a JSON object.
    ALTER TABLE jobs ADD COLUMN after TEXT;
    ALTER TABLE jobs ADD COLUMN params TEXT;
    ALTER TABLE jobs ADD COLUMN task_number INTEGER;
    -- These six join the parts of a sweep, and the attempts of a job, into what the user sees as one.
    ALTER TABLE jobs ADD COLUMN part_uid INTEGER;
    ALTER TABLE jobs ADD COLUMN head_uid INTEGER;
    ALTER TABLE jobs ADD COLUMN head_id TEXT;
    ALTER TABLE jobs ADD COLUMN replaced_by INTEGER;
    ALTER TABLE jobs ADD COLUMN pack_uid INTEGER;
    ALTER TABLE jobs ADD COLUMN is_owed INTEGER;
    CREATE INDEX jobs_by_part ON jobs (part_uid) WHERE part_uid IS NOT NULL;
    CREATE INDEX jobs_by_head ON jobs (head_uid) WHERE head_uid IS NOT NULL;
    CREATE INDEX jobs_by_pack ON jobs (pack_uid) WHERE pack_uid IS NOT NULL;
    CREATE INDEX jobs_owed ON jobs (cluster) WHERE is_owed;

    -- Every id that a job was ever seen, or submitted, to wait for. Schedulers drop a dependency once it is met.
    CREATE TABLE dependencies (
        job_uid INTEGER NOT NULL, after_id TEXT NOT NULL,
        PRIMARY KEY (job_uid, after_id)
    ) WITHOUT ROWID;
    CREATE INDEX dependencies_by_id ON dependencies (after_id);
    -- An array's row stands for its tasks, except where they wait for each other.
    CREATE TRIGGER note_dependencies AFTER INSERT ON jobs WHEN new.after NOT NULL AND json_valid(new.after) BEGIN
        INSERT OR REPLACE INTO dependencies SELECT new.uid, value FROM json_each(new.after)
        WHERE new.parent_id IS NULL
            OR (instr(value, new.parent_id) = 1 AND substr(value, length(new.parent_id) + 1, 1) IN ('.', '/', '_'));
    END;
    CREATE TRIGGER note_submitted_dependencies AFTER UPDATE OF job_uid ON submissions
    WHEN new.job_uid NOT NULL AND json_valid(new.spec) BEGIN
        INSERT OR REPLACE INTO dependencies SELECT new.job_uid, substr(value, instr(value, ':') + 1)
        FROM json_each(new.spec, '$.after') WHERE instr(value, ':') = 0 OR instr(value, new.cluster || ':') = 1;
    END;
    CREATE TRIGGER note_copied_dependencies AFTER INSERT ON submissions WHEN instr(new.tag, '+') BEGIN
        UPDATE submissions SET job_uid = job_uid WHERE tag = new.tag;
    END;
    CREATE TRIGGER forget_dependencies AFTER DELETE ON jobs BEGIN
        DELETE FROM dependencies WHERE job_uid = old.uid;
    END;
    INSERT OR REPLACE INTO dependencies SELECT job_uid, substr(value, instr(value, ':') + 1)
        FROM submissions, json_each(iif(json_valid(spec), spec, '{}'), '$.after')
        WHERE job_uid NOT NULL AND (instr(value, ':') = 0 OR instr(value, cluster || ':') = 1);
    CREATE INDEX submissions_by_restart ON submissions (
        iif(json_valid(spec), json_extract(spec, '$.restart_of'), NULL)
    );

    -- Submits that were held for the daemon to release. `facts` is the whole wait, as JSON.
    CREATE TABLE waits (tag TEXT PRIMARY KEY, facts TEXT NOT NULL);
    CREATE TRIGGER forget_wait AFTER DELETE ON submissions BEGIN
        DELETE FROM waits WHERE tag = old.tag;
    END;
    """,
    """
    -- Set on a row that stands for a range of an array's tasks: how many they are.
    ALTER TABLE jobs ADD COLUMN task_count INTEGER;
    CREATE INDEX jobs_ranges ON jobs (parent_id, cluster) WHERE task_count IS NOT NULL;
    """,
)
VERSION = len(MIGRATIONS)


def stored_version(connection: sqlite3.Connection) -> int:
    """The store's format version, refusing one that a newer qdeck wrote."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise StoreError(
            f"The store has format {version}, and this qdeck reads up to {VERSION}; upgrade qdeck to open it."
        )
    return version


def migrate(connection: sqlite3.Connection) -> None:
    """Bring the store up to date, each step whole or not at all."""
    for index in range(stored_version(connection), VERSION):
        version = index + 1
        # This commits at the end of the block, or rolls back.
        with connection:
            connection.executescript(f"BEGIN IMMEDIATE; {MIGRATIONS[index]} PRAGMA user_version = {version};")
            if version == 3:
                _fill_commands(connection)


def _fill_commands(connection: sqlite3.Connection) -> None:
    """Give qdeck's own jobs their commands. This reads specs as format 2 stored them, whatever JobSpec becomes."""
    query = "SELECT job_uid, spec FROM submissions WHERE job_uid NOT NULL AND json_valid(spec)"
    for uid, text in connection.execute(query).fetchall():
        spec = json.loads(text)
        words = [spec["source"]] if spec.get("source") else spec.get("command")
        if words:
            command = storable(shlex.join(words))
            connection.execute("UPDATE jobs SET command = ?1 WHERE uid = ?2 OR parent_uid = ?2", (command, uid))
