"""`kiledger digest`. Pipelines run it once for every file, so it imports as little as it can."""

import click

from cli import output
from cli.inputs import manifests_and_invalid_rows, skip_invalid_option
from kiledger.names import digest_digits
from ledger.errors import Tampering


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--expect", metavar="DIGEST", help="Fail unless a manifest has this digest, or this prefix.")
@skip_invalid_option
@output.json_option
def digest(files: tuple[str, ...], expect: str | None, skip_invalid: bool) -> None:
    """Validate manifests and print their digests. Works offline.

    FILES are run pages as text or HTML, replies of KernelIndex's API, bundles, JSON or YAML manifests, catalogue
    exports, folders of them, or - for standard input. Digests that a file states about its own content are checked.
    """
    wanted = digest_digits((expect or "").strip())
    if expect is not None and not wanted:
        raise click.BadParameter("must be a digest, or its first 8 or more hex digits", param_hint="--expect")
    found, invalid = manifests_and_invalid_rows(files, skip=skip_invalid)
    items = [
        {"digest": manifest.digest, "kind": manifest.kind, "name": manifest.metadata.name, "file": file}
        for manifest, file in ((each.manifest, each.file) for each in found)
    ]
    if wanted and not any(item["digest"].startswith("sha256:" + wanted) for item in items):
        why = f"no manifest has the digest {expect}; the first, a {items[0]['kind']}, has {items[0]['digest']}"
        raise Tampering("DIGEST_MISMATCH", ", ".join(files), why)

    def for_people() -> None:
        several = len({item["file"] for item in items}) > 1
        for item in items:
            output.say(f"{item['digest']}  {item['kind']:<22}  {item['name']}" + f"  ({item['file']})" * several)

    output.result({"items": items, "invalidRows": invalid}, for_people)
