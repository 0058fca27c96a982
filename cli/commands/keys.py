"""The commands that make and manage keys: `keygen`, and the subcommands of `key`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from cli import output
from cli.naming import key_id_of
from cli.options import FILE, Target, key_option, ledger_options
from cli.output import counted, short
from cli.signing import Signer, private_key, public_key, signing_options
from keys.ed25519 import PrivateKey, key_id
from keys.encoding import to_base64
from keys.errors import FormatError
from keys.files import write_private_key
from keys.note import VerifierKey
from ledger.errors import Conflict, Unreadable
from ledger.events import predicates as p
from projections import views

if TYPE_CHECKING:
    from kiledger.attest import Note


@click.command()
@click.argument("file", type=FILE)
@output.json_option
def keygen(file: Path) -> None:
    """Make an Ed25519 signing key, readable only by you. It needs no registration to attest or report."""
    made = PrivateKey.generate()
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        write_private_key(file, made)
    except FileExistsError:
        raise Conflict("FILE_EXISTS", str(file), "already exists; choose another name for the new key") from None
    _show_public(made.public, str(file))


@click.group()
def key() -> None:
    """Grant, vouch for, revoke and list keys."""


@key.command("show")
@click.argument("file")
@click.option("--name", metavar="NAME", help="Also print the verifier key that an auditor of this name publishes.")
@output.json_option
def show_key(file: str, name: str | None) -> None:
    """Print a key file's id and public key, which are safe to share."""
    _show_public(public_key(file), file, name)


@key.command()
@click.argument("grantee", metavar="KEY")
@click.option("--role", required=True, type=click.Choice(get_args(p.Role)))
@click.option("--name", required=True, help="Whose key it is.")
@click.option("--operator", metavar="SLUG", help="For a runner: who runs it.")
@click.option("--host", metavar="SLUG", help="For a runner: the machine.")
@signing_options
def grant(signer: Signer, grantee: str, role: p.Role, **members: Any) -> None:
    """Give a key a role, which can never change. KEY is a key file or a public key in base64. Needs the role admin."""
    public = public_key(grantee)
    try:
        predicate = p.KeyGranted(key=to_base64(public), role=role, **members)
    except ValueError:
        raise click.UsageError("A runner needs --operator and --host, and no other role takes them.") from None
    signer.record(predicate, key_id(public), f"Granted the role {role} to {key_id(public)}.")


@key.command()
@click.argument("revoked", metavar="KEY")
@click.option("--reason", required=True, type=click.Choice(get_args(p.RevocationReason)))
@click.option("--distrust-from", type=click.IntRange(0), metavar="INDEX", help="Void its reruns from this index on.")
@signing_options
def revoke(signer: Signer, revoked: str, reason: p.RevocationReason, distrust_from: int | None) -> None:
    """Stop a key from signing, or ban it. An admin may revoke any key, and any key may revoke itself.

    Under policy v2, a maintainer may also ban a community key: revoke it with --reason abuse.

    KEY is a key id or its prefix, a granted key's name, or a key file.
    """
    client, subject = signer.client, key_id_of(revoked, signer.client)
    submitted = signer.send(p.KeyRevoked(reason=reason, distrust_from=distrust_from), subject)
    if client is None or submitted is None:
        return
    fallen = list(client.level_changes(submitted.receipt.event))
    since = [] if distrust_from is None else client.acts(subject, distrust_from)
    acts = [
        {"index": act.index, "event": act.event, "type": act.type, "subject": act.subject}
        for act in since
        if act.index < submitted.receipt.index
    ]

    def consequences() -> None:
        output.say()
        rows = [(each.run, each.before, each.after) for each in fallen]
        output.table(["Level fell for the run", "From", "To"], rows, empty="No level fell.")
        if reason == "abuse":
            output.note(f"Its notes stay in the log. To erase them: kiledger redact --by-key {subject}")
        if acts:
            output.say()
            output.say(f"Since event {distrust_from} this key also signed these. They are still in force; review them:")
            output.table([">Index", "Type", "Subject"], [(act["index"], act["type"], act["subject"]) for act in acts])

    signer.show(submitted, f"Revoked {subject}.", consequences, levelChanges=fallen, acts=acts)


@key.command()
@click.argument("grantee", metavar="KEY")
@click.option("--name", required=True, help="Whose key it is.")
@click.option("--link", metavar="URL", help="An https page that confirms whose key it is.")
@signing_options
def vouch(signer: Signer, grantee: str, name: str, link: str | None) -> None:
    """State publicly who owns a key that has no role. The key gains no rights. Needs the role maintainer."""
    subject = key_id_of(grantee, signer.client)
    signer.record(p.KeyVouched(name=name, url=link), subject, f"Vouched for {subject} as {name}.")


@key.command()
@click.argument("admins", metavar="N", type=click.IntRange(1, 16))
@signing_options
def quorum(signer: Signer, admins: int) -> None:
    """Set how many admins must agree to a sensitive event, such as adding an admin or a runner. Needs the role admin.

    If N is above 1, the ledger must have more than N admins.
    """
    signer.record(p.QuorumSet(admins=admins), signer.key.id, f"Sensitive events now need {counted(admins, 'admin')}.")


@key.command()
@click.argument("author", metavar="[KEY]", required=False)
@key_option
@ledger_options
def notes(target: Target, author: str | None, key_name: str | None) -> None:
    """List the notes and reports that a key has filed, by default your own."""
    from kiledger.attest import notes_of  # the other commands here need no readers of harness files

    client = target.connect()
    found = notes_of(client, key_id_of(author, client) if author else private_key(key_name, target).id)
    rows = ((it.index, it.recorded_at[:10], short(it.event), short(it.run), _describe_note(it)) for it in found)
    output.result(views.Page(found), lambda: output.table([">Index", "Recorded", "Event", "Run", "What"], rows))


def _describe_note(note: "Note") -> str:
    match note.said:
        case p.AttestationFiled(kind=kind, body=body):
            return f"{kind}{' (withdrawn)' * note.withdrawn}: {body}"
        case p.ReportFiled(reason=reason, detail=detail):
            return f"report, {reason}: {detail}"
    return "(redacted)"


@key.command("list")
@click.option("--banned", is_flag=True, help="List the banned keys instead.")
@ledger_options
def list_keys(target: Target, banned: bool) -> None:
    """List the granted keys."""
    client = target.connect()
    keys = list(client.banned_keys() if banned else client.granted_keys())
    headings = ["Key", "Role", "Runner", ">Granted", "State", "Name"]
    output.result(views.Page(keys), lambda: output.table(headings, map(_key_row, keys)))


def _key_row(view: views.KeyView) -> tuple[object, ...]:
    distrust = "" if view.distrust_from is None else f", distrusted from {view.distrust_from}"
    state = f"revoked at {view.revoked_at} ({view.revocation_reason}{distrust})" if view.revoked else "active"
    runner = view.operator and f"{view.operator}@{view.host}"
    return short(view.id), view.role or "community", runner, view.granted_at, state, view.name


def _show_public(public: bytes, file: str, name: str | None = None) -> None:
    members = {"file": file, "keyId": key_id(public), "publicKey": to_base64(public)}
    try:
        members |= {} if name is None else {"verifierKey": str(VerifierKey(name, public))}
    except FormatError as cause:
        raise Unreadable("BAD_NAME", "--name", f"a verifier key {cause}") from None
    labels = ("file", "key id", "public key", "verifier key")
    output.result(members, lambda: output.fields(zip(labels, members.values(), strict=False)))
