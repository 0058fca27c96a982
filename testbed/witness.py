"""A witness on loopback, written from the C2SP tlog-witness and tlog-cosignature texts.

It shares no code with the ledger: it checks proofs with the algorithm in RFC 9162, and signs through `cryptography`.
"""

import base64
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA44PrivateKey

Answer = tuple[int, str]


class Witness(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, name: str, log_key: str, *, ml_dsa: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name, self.url = name, f"http://127.0.0.1:{self.server_port}/prefix"
        self.log_keys = [log_key]
        self.size, self.root = 0, b""
        # A test sets this to delay each request, or to return the answer that the witness then gives.
        self.interfere: Callable[[], Answer | None] = lambda: None
        self.statuses: list[int] = []
        self._key = MLDSA44PrivateKey.generate() if ml_dsa else Ed25519PrivateKey.generate()
        material = (b"\x06" if ml_dsa else b"\x04") + self._key.public_key().public_bytes_raw()
        self._id = sha256(name.encode() + b"\n" + material).digest()[:4]
        self.verifier_key = f"{name}+{self._id.hex()}+{base64.b64encode(material).decode()}"
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def add_checkpoint(self, body: str) -> Answer:
        request, _, note = body.partition("\n\n")
        (first, *proof), (text, _, signatures) = request.split("\n"), note.partition("\n\n")
        origin, size, root = text.split("\n")
        old, new, new_root = int(first.removeprefix("old ")), int(size), base64.b64decode(root)
        keys = [key for key in self.log_keys if key.partition("+")[0] == origin]
        if not keys:
            return 404, ""
        if not any(_has_signed(key, f"{text}\n", signatures) for key in keys):
            return 403, ""
        if old > new:
            return 400, ""
        with self._lock:
            if old != self.size:
                return 409, f"{self.size}\n"
            if not _is_consistent(old, self.root, new, new_root, [base64.b64decode(line) for line in proof]):
                return 422, ""
            self.size, self.root = new, new_root
        return 200, self.cosign(f"{text}\n")

    def cosign(self, text: str, at: int | None = None) -> str:
        stamp = int(time.time()) if at is None else at
        if isinstance(self._key, Ed25519PrivateKey):
            message = f"cosignature/v1\ntime {stamp}\n{text}".encode()
        else:
            origin, size, root = text.encode().split(b"\n")[:3]
            name = self.name.encode()
            message = b"subtree/v1\n\0%c%b%b%c%b" % (len(name), name, stamp.to_bytes(8), len(origin), origin)
            message += (0).to_bytes(8) + int(size).to_bytes(8) + base64.b64decode(root)
        return f"— {self.name} {base64.b64encode(self._id + stamp.to_bytes(8) + self._key.sign(message)).decode()}\n"


def policy_of(witnesses: list[Witness], needed: int) -> str:
    lines = [f"witness {each.name} {each.verifier_key} {each.url}" for each in witnesses]
    return "\n".join([*lines, f"group enough {needed} {' '.join(each.name for each in witnesses)}", "quorum enough\n"])


class _Handler(BaseHTTPRequestHandler):
    server: Witness

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        is_ours = self.path == "/prefix/add-checkpoint"
        status, text = self.server.interfere() or (self.server.add_checkpoint(body) if is_ours else (404, ""))
        self.server.statuses.append(status)
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "text/x.tlog.size" if status == 409 else "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_: object) -> None:
        pass


def _has_signed(verifier_key: str, text: str, signatures: str) -> bool:
    name, key_id, material = verifier_key.split("+", 2)
    for line in signatures.splitlines():
        signature = base64.b64decode(line.split(" ")[2])
        if line.split(" ")[1] == name and signature[:4].hex() == key_id:
            with suppress(InvalidSignature):
                Ed25519PublicKey.from_public_bytes(base64.b64decode(material)[1:]).verify(signature[4:], text.encode())
                return True
    return False


def _is_consistent(old: int, old_root: bytes, new: int, new_root: bytes, proof: list[bytes]) -> bool:
    if old in (0, new):
        return not proof and (old == 0 or old_root == new_root)
    path = [old_root, *proof] if old & (old - 1) == 0 else proof
    first, second = old - 1, new - 1
    while first & 1:
        first, second = first >> 1, second >> 1
    towards_old = towards_new = path[0] if path else b""
    for node in path[1:]:
        if second == 0:
            return False
        if first & 1 or first == second:
            towards_old, towards_new = (sha256(b"\1" + node + each).digest() for each in (towards_old, towards_new))
            while first and not first & 1:
                first, second = first >> 1, second >> 1
        else:
            towards_new = sha256(b"\1" + towards_new + node).digest()
        first, second = first >> 1, second >> 1
    return (towards_old, towards_new, second) == (old_root, new_root, 0)
