"""What only a browser's geometry shows."""

import pytest

from tests.support import manifests as m
from tests.support.browser import needs_chromium, visit

pytestmark = [needs_chromium, pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)]

CROSSED_LABELS = """() => {
  const boxes = (which) => [...document.querySelectorAll(which)].map((each) => [each, each.getBoundingClientRect()]);
  const meet = (a, b) => a.left <= b.right && b.left <= a.right && a.top <= b.bottom && b.top <= a.bottom;
  const lines = boxes(".plot .reported, .plot .step");
  const crossed = boxes(".plot text").filter(([, label]) => lines.some(([, line]) => meet(label, line)));
  return [lines.length > 0, crossed.map(([label]) => label.textContent)];
}"""
RING_IS_CLIPPED = """(link) => {
  link.focus();
  const style = getComputedStyle(link), ring = parseFloat(style.outlineWidth) + parseFloat(style.outlineOffset);
  const holder = link.closest("dd, p"), inner = link.getBoundingClientRect(), outer = holder.getBoundingClientRect();
  const fits = inner.left - ring >= outer.left && inner.top - ring >= outer.top && inner.bottom + ring <= outer.bottom;
  return !ring || (getComputedStyle(holder).overflow !== "visible" && !fits);
}"""


def test_on_a_phone_no_line_crosses_a_label_and_no_focus_ring_is_clipped(browser, ledger):
    days = {"01": 2000, "28": 1700, "29": 1000}
    ledger.ingest(m.WORKLOAD)
    *_, run = (ledger.run(value, observedAt=f"2026-01-{day}T00:00:00Z") for day, value in days.items())
    ledger.rerun(run, ledger.runner("a-rather-long-operator")), ledger.attest(run, observed_ns=1010)
    with visit(browser, ledger.url, viewport={"width": 320, "height": 640}) as page:
        for path in (f"/cohorts/{ledger.view(run).cohort.id}", f"/runs/{run}"):
            page.goto(path)
            assert page.evaluate(CROSSED_LABELS) == [True, []], path
        page.keyboard.press("Tab")
        for place in ("#identity", "#timeline"):
            assert not page.locator(f"{place} a").first.evaluate(RING_IS_CLIPPED), place
