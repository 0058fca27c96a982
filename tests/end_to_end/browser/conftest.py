import pytest

from tests.support.browser import visit
from tests.support.databases import DATABASES, new_database
from tests.support.desk import Desk
from tests.support.seals import Signer
from tests.support.servers import Server


@pytest.fixture(scope="module", params=DATABASES)
def ledger(request, tmp_path_factory):
    """A desk with the `url` of a server that takes its `auditor`'s signatures, and seals only once by itself."""
    auditor = Signer()
    flags = ("--auditor", str(auditor.verifier), "--seal-every", "100000")
    with (
        new_database(request, request.param, migrated=True) as url,
        Desk(tmp_path_factory.mktemp("browser") / "data", url) as desk,
        Server(desk.home.folder, url, *flags) as server,
    ):
        desk.url, desk.auditor = server.url, auditor
        yield desk


@pytest.fixture
def page(browser, ledger):
    with visit(browser, ledger.url) as tab:
        yield tab
