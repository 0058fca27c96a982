import gc
import os
import re
import shutil
import ssl
from contextlib import ExitStack

import httpx
import pytest
from hypothesis import HealthCheck, Phase, settings

from testbed import postgres
from testbed.apps import reuse_apps
from testbed.s3 import S3Server
from tests.support.databases import DATABASES, migrated_postgres, new_database
from tests.support.desk import Desk
from tests.support.servers import Server

# The `kiledger` command sets the same threshold for itself. With the default, collections take much of the time.
gc.set_threshold(50_000)
reuse_apps()

# No shrinking: over a database it takes minutes.
settings.register_profile(
    "seeded",
    phases=[Phase.explicit, Phase.generate],
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

GIVEN_DATABASE = os.environ.get("KILEDGER_TEST_DATABASE_URL")
NO_SKIPS = bool(os.environ.get("KILEDGER_TEST_NO_SKIPS"))

# The user's own settings must not point a test at a real ledger.
for name in [name for name in os.environ if name.startswith("KILEDGER_") and not name.startswith("KILEDGER_TEST_")]:
    del os.environ[name]


# Loading a file of certificates costs each HTTP client 0.1 s. A folder of them is read only when TLS is used.
if certificates := ssl.get_default_verify_paths().capath:
    os.environ.pop("SSL_CERT_FILE", None)
    os.environ["SSL_CERT_DIR"] = certificates

# Only `make test-all` runs these slow tests. Most repeat one that `make test` runs.
EXTENDED = re.compile(
    "|".join(
        (
            # On the other database.
            r"test_(limits|live_audit|catalogue|honest_servers|monitor|understanding_reruns|scale)\.py.*postgresql",
            r"(browser/|test_evidence_dossiers|test_mirror|test_slips|test_public_api|test_page).*\[.*postgresql",
            r"test_(the_promises_hold_in_any_history|restore_can_be_run_again|a_failure_is_explained.*)\[postgresql",
            r"test_(a_stale_backup_stops|nodes_mirrors_witnesses|the_upgrade_guide|its_ledger_is_audited).*sqlite",
            r"test_envelopes_and_validly_signed_nonsense\[postgresql",
            r"test_upgrading\.py.*(postgresql-1\.0|sqlite-1\.1)|test_its_ledger_opens.*postgresql-export",
            # From another source, or with another signal or fault.
            r"test_an_installed_package_serves_the_demo\[git|test_(init|restore)_can_be_run_again.*SIGTERM",
            r"test_the_tables_are_what_a_replay_of_the_log_gives|test_all_are_confirmed_by_plain_samples",
            r"test_restore_can_be_run_again.*ENOSPC|test_serve_finishes_what_was_interrupted\[init",
            r"test_a_hostile_file_is_refused.*(empty lines|of rows)|test_a_note_whose_answer_was_lost.*(busy|reload)",
            r"test_a_large_artifact_outlives_a_kill.*folder",
            # The newest release's replies hold all that the older ones promised.
            r"test_its_routes_and_commands_only_gain_members\[1\.[01]\.",
            # With every case, where another test tries the telling ones.
            r"works_as_a_programs_first_import|test_a_change_to_any_column_is_noticed",
            r"test_every_page_of_an_upgraded_ledger_with_awkward_values|test_the_simulated_figures.*confirmed",
            r"test_the_api_keeps_to_its_openapi_document|test_full_tiles_upper_levels|test_all_are_confirmed_from",
            r"test_each_gpu_fits_the_real_runs|test_each_source_is_credited|test_init_can_be_run_again\[postgresql",
            # Long walks through parts that other tests try one by one.
            r"test_the_guide_for_kernelindex|test_the_walkthrough_and_then|test_the_auditors_guide",
            r"test_an_audit_passes_while_writes|test_every_workers_receipts_are_remembered|test_what_is_typed_outlives",
            r"test_benchmarks\.py",
        )
    )
)


def pytest_configure(config):
    config.addinivalue_line("markers", "extended: only `make test-all` runs it")
    config.addinivalue_line("markers", "postgresql: needs PostgreSQL, so `make test-fast` leaves it out")
    config.addinivalue_line("markers", "slow: takes several seconds by itself, so `make test-fast` leaves it out")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The end-to-end files go first, so that short ones are left to even out the processes at the end."""
    items.sort(key=lambda item: "end_to_end" not in item.path.parts)
    for item in items:
        if EXTENDED.search(item.nodeid):
            item.add_marker("extended")


def pytest_collection_finish():
    gc.freeze()  # the imported modules stay to the end, so no collection needs to walk them


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if NO_SKIPS and report.skipped:
        report.outcome, report.longrepr = "failed", f"no test may skip here: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="session")
def _session_state(tmp_path_factory):
    os.environ["KILEDGER_STATE"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("KILEDGER_STATE", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def postgres_binaries():
    if not postgres.binaries():
        pytest.skip("PostgreSQL's binaries (initdb) were not found")


@pytest.fixture(scope="session")
def postgres_url():
    if GIVEN_DATABASE:
        yield GIVEN_DATABASE.replace("+psycopg", "")
    elif postgres.binaries():
        with postgres.Cluster("fsync = off", "max_connections = 300") as cluster:
            yield cluster.url
    else:
        pytest.skip("no PostgreSQL: install its server, or set KILEDGER_TEST_DATABASE_URL")


@pytest.fixture(scope="session")
def postgres_template(postgres_url):
    with migrated_postgres(postgres_url) as name:
        yield name


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("no S3 server: install SeaweedFS, whose program is `weed`")
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def small_sample(monkeypatch):
    """A live audit in this process then asks each kind of question about one or two rows, and is much quicker."""
    monkeypatch.setattr("kiledger.watch.live_audit.SAMPLE", 2)


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


@pytest.fixture
def cluster(postgres_binaries, stack):
    """A PostgreSQL of this test's own, to break."""
    return stack.enter_context(postgres.Cluster())


@pytest.fixture(params=DATABASES)
def database_url(request):
    """The database is empty, unless a desk is about to create its ledger there."""
    with new_database(request, request.param, migrated="desk" in request.fixturenames) as url:
        yield url


@pytest.fixture
def desk(tmp_path, database_url):
    """A fresh ledger, on each database in turn."""
    with Desk(tmp_path / "data", database_url) as made:
        yield made


@pytest.fixture
def sqlite_desk(tmp_path):
    """For tests in which the database plays no part."""
    with Desk(tmp_path / "data") as made:
        yield made


@pytest.fixture(scope="module", params=DATABASES)
def served(request, tmp_path_factory):
    """A desk that a module's tests share, with `server`, `url` and `http` for a real server on its database."""
    with (
        new_database(request, request.param, migrated=True) as url,
        Desk(tmp_path_factory.mktemp("served") / "data", url) as made,
        Server(made.home.folder, url, "--rate-limits", "off") as made.server,
        httpx.Client(base_url=made.server.url, timeout=60) as made.http,
    ):
        made.url = made.server.url
        yield made
