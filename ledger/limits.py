"""Bounds on everything that comes from outside."""

from typing import Final

KIB: Final = 1024
MIB: Final = 1024 * KIB

MANIFEST_BYTES: Final = 1 * MIB
COMMUNITY_PAYLOAD_BYTES: Final = 32 * KIB
PERMANENT_PAYLOAD_BYTES: Final = 2 * KIB
# For a grant, a revocation, an approval and the like, which every dossier holds.
GOVERNING_PAYLOAD_BYTES: Final = 4 * KIB
ENVELOPE_BYTES: Final = 2 * MIB
# This counts an envelope's commas and opening brackets. A normal envelope has about ten.
ENVELOPE_VALUES: Final = 5000
BATCH_BYTES: Final = 32 * MIB
BATCH_EVENTS: Final = 1000
NESTING: Final = 64
SAFE_INTEGER: Final = 2**53 - 1
PAGE_ITEMS: Final = 1000
PROOF_HASHES: Final = 64

# This limit is for a file that is parsed whole. Catalogues and exports are read line by line instead.
DOCUMENT_BYTES: Final = 32 * MIB
YAML_BYTES: Final = 4 * MIB
YAML_VALUES: Final = 500_000
LINE_BYTES: Final = 4 * MIB
CATALOGUE_BYTES: Final = 1024 * MIB
DOSSIER_BYTES: Final = 512 * MIB
# A dossier is mostly base64, with 40 bytes or more for each JSON value. Parsed, a value can take 100 bytes.
DOSSIER_BYTES_PER_VALUE: Final = 20
# A receipt may be saved together with its event.
RECEIPT_BYTES: Final = 4 * MIB
CERTIFICATE_BYTES: Final = 256 * KIB
# A checkpoint, a seal or a tlog-proof, with all its signatures.
NOTE_BYTES: Final = 1 * MIB
# Real catalogues shrink about 16 times and exports about 5 times.
COMPRESSION_RATIO: Final = 200
# An export is read in constant memory, and strangers can fill a log with text that compresses very well.
EXPORT_COMPRESSION_RATIO: Final = 5000

# What a rerun's harness may write to its job's folder, and how much of that the runner reads as the result.
JOB_FOLDER_BYTES: Final = 64 * MIB
HARNESS_OUTPUT_BYTES: Final = 4 * MIB

ARTIFACT_BYTES: Final = 64 * MIB
WASTED_UPLOADS_PER_ADDRESS_PER_MINUTE: Final = 30

EVENTS_PER_KEY_PER_DAY: Final = 1000
EVENTS_PER_ADDRESS_PER_MINUTE: Final = 600
GOVERNING_EVENTS_PER_KEY_PER_DAY: Final = 100
# What one granted key may add in a day to the dossiers that hold one run or manifest.
EVIDENCE_BYTES_PER_SUBJECT_PER_DAY: Final = 256 * KIB


def describe_bytes(count: int) -> str:
    return f"{count // MIB} MiB" if count >= MIB else f"{count // KIB} KiB"
