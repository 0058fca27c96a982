"""Keep a SQLite table of every run's level in step with a ledger: python levels.py URL FILE"""

import json
import sqlite3
import sys
from urllib.parse import urlencode
from urllib.request import urlopen

url, file = sys.argv[1:]
database = sqlite3.connect(file)
database.executescript("""
    CREATE TABLE IF NOT EXISTS levels (run PRIMARY KEY, level, contested, retracted, superseded_by);
    CREATE TABLE IF NOT EXISTS progress AS SELECT 0 AS since;
""")
(since,) = database.execute("SELECT since FROM progress").fetchone()
query, count = {"since": since, "limit": 1000}, 0

with database:  # the levels and `since` are saved together, or not at all
    while True:
        page = json.load(urlopen(f"{url}/v1/changes?{urlencode(query)}"))
        rows = [{"run": change["run"], **change["after"]} for change in page["items"]]
        database.executemany("REPLACE INTO levels VALUES (:run, :level, :contested, :retracted, :supersededBy)", rows)
        count += len(rows)
        if page["next"] is None:
            break
        query["cursor"] = page["next"]
    database.execute("UPDATE progress SET since = ?", [page["size"]])
print(f"Applied {count} changes, up to log size {page['size']}.")
