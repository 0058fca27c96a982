"""C2SP tlog-tiles, as the server gives them."""

from ledger.events import predicates as p
from ledger.tlog import tiles
from ledger.tlog.checkpoint import open_checkpoint
from tests.support.commands import kiledger
from tests.support.folders import files


def test_the_server_and_the_published_folder_agree(served, tmp_path):
    run = served.run()
    kiledger("publish", tmp_path / "site", *served.flags)
    served.append(*(served.sign(p.AttestationFiled(kind="reproduced", body="b"), run) for _ in range(300)))
    assert [
        kiledger("publish", tmp_path / "site", "--url", served.url, "--json").json["written"] for _ in range(2)
    ] == [5, 0]
    published = files(tmp_path / "site")
    assert {"checkpoint", "tile/0/000", "tile/entries/000"} <= published.keys()
    for path, content in published.items():
        response = served.http.get(f"/{path}")
        headers = response.headers["content-type"], response.headers["cache-control"]
        assert response.content == content
        if path == "checkpoint":
            assert headers == ("text/plain; charset=utf-8", "no-cache")
            assert open_checkpoint(response.text, served.log_key).size == 304
        else:
            assert headers == ("application/octet-stream", "public, max-age=31536000, immutable")
    bundle = served.http.get("/tile/entries/000")
    assert bundle.headers["content-encoding"] == "gzip"
    assert tiles.unpack_bundle(bundle.content) == [entry.leaf for entry in served.entries()[:256]]
    assert (
        "content-encoding" not in served.http.get("/tile/entries/000", headers={"Accept-Encoding": "identity"}).headers
    )
    for beyond in ("0/001", "0/001.p/49", "1/000.p/2", "63/000.p/1", "0/1", "entries/x999/x999/x999/x999/x999/999"):
        response = served.http.get(f"/tile/{beyond}")
        assert (response.status_code, response.headers["cache-control"]) == (404, "no-store")
