"""A monitor that follows through a mirror, and so replays only what the copy lacks."""

from kiledger.watch.mirror import Mirror
from kiledger.watch.notices import Notice, Watch
from ledger.tlog.checkpoint import Checkpoint, require_extends
from ledger.tlog.leaf import decode_leaf
from projections.node.node import Node
from projections.queries.lookups import run_changes
from projections.verify.replay import check_entry


class MirrorMonitor:
    def __init__(self, mirror: Mirror, watch: Watch, seen: Checkpoint | None = None) -> None:
        """`seen` is where an earlier monitor stopped. The copy may be ahead of it, if others update it too."""
        self.seen, self.recorded_at = seen, ""
        self._mirror, self._watch = mirror, watch

    def poll(self) -> list[Notice]:
        self._mirror.update()
        notices: list[Notice] = []
        with Node(self._mirror.home, read_only=True) as node, node.reading(snapshot=True) as reader:
            head, checkpoint = node.guard.checked_head(reader.log)
            if self.seen:
                require_extends(self.seen, checkpoint, reader.log.nodes)
            for page in reader.log.pages(head.size, self.seen.size if self.seen else 0):
                for entry in page:
                    if self._watch.may_concern(leaf := decode_leaf(entry.leaf)):
                        checked = check_entry(entry, node.origin, leaf.index)
                        notices += self._watch.notices(checked, run_changes(reader, leaf.index), reader.state)
        self.seen, self.recorded_at = checkpoint, head.recorded_at
        return notices
