"""A short read stays short after a large ingest, even before any table has been analysed."""

import pytest

from projections.node.node import Node
from projections.queries import cohorts, runs, search
from testbed.ledgers import Workshop
from tests.support.databases import new_database

RUNS = 4000
ROWS_READ = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"

READS = {
    "one view": lambda reading, names: runs.run_view(reading, names[0]),
    "a group of views": lambda reading, names: runs.run_views(reading, names[::125]),
    "a page of runs": lambda reading, _: search.run_page(reading, search.RunFilter(), 32, None),
    "a search": lambda reading, _: search.run_page(reading, search.RunFilter(q="op0x77n"), 32, None),
    "uncontested runs": lambda reading, _: search.run_page(reading, search.RunFilter(contested=False), 32, None),
    "a cohort": lambda reading, names: cohorts.cohort_page(
        reading, runs.run_view(reading, names[0]).cohort.id, 32, None
    ),
}


@pytest.fixture(scope="module")
def filled(request, tmp_path_factory):
    with new_database(request, "postgresql") as url:
        workshop = Workshop(tmp_path_factory.mktemp("plans"), url)
        names = workshop.add_runs(RUNS)
        with Node(workshop.home) as node:
            yield node, names


def rows_read(node, read, *arguments):
    with node.reading(snapshot=True) as reading:
        (before,) = reading.session.connection.execute(ROWS_READ).fetchone()
        read(reading, *arguments)
        (after,) = reading.session.connection.execute(ROWS_READ).fetchone()
    return after - before


@pytest.mark.postgresql
@pytest.mark.parametrize("read", READS)
def test_no_table_is_read_whole(filled, read):
    node, names = filled
    assert 0 < rows_read(node, READS[read], names) < RUNS / 4


@pytest.mark.postgresql
def test_once_analysed_a_sorted_page_of_uncontested_runs_does_not_read_them_all(request, tmp_path):
    with new_database(request, "postgresql") as url:
        workshop, wanted = Workshop(tmp_path, url), search.RunFilter(contested=False, sort="value")
        workshop.add_runs(RUNS)
        with Node(workshop.home) as node:
            with node.reading() as reading:
                reading.session.connection.execute("ANALYZE")
            assert 0 < rows_read(node, search.run_page, wanted, 32, None) < RUNS / 4
            assert 0 < rows_read(node, search.run_page, search.RunFilter(sort="fastest"), 32, None) < RUNS / 4


def test_sqlite_finds_a_cohort_without_reading_its_every_version(tmp_path):
    workshop, steps = Workshop(tmp_path, None), []
    names = workshop.add_runs(200, per_cohort=200)
    with Node(workshop.home) as node, node.reading() as reading:
        cohort = reading.run(names[0]).cohort
        reading.session.connection.set_progress_handler(lambda: steps.append(1), 1)
        assert cohorts.find_cohort(reading, cohort).size == len(names)
    assert 0 < len(steps) < 2 * len(names)
