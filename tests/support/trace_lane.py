"""What the real SOL-ExecBench and FlashInfer-Bench wrote, and a lane for it that needs neither of them."""

import json
from pathlib import Path

from kiledger.adapters import traces
from kiledger.adapters.flashinfer_bench import FlashInferProblem
from kiledger.adapters.sol_execbench import SolProblem
from tests.support import manifests as m
from tests.support import trace_jobs as t
from tests.support.adapter_lane import RECORDED, Lane, replay, run_adapter

FOLDERS = {t.SOL: RECORDED / "sol_execbench", t.FLASHINFER: RECORDED / "flashinfer_bench"}


def problem_of(source, lines, solution_name=None):
    """The adapter's problem, for the cases of these traces."""
    first = json.loads(lines[0])
    terms = [{"name": first["definition"]}, [json.loads(line)["workload"] for line in lines], Path()]
    terms += [solution_name, first["evaluation"]["environment"], False]
    return SolProblem(*terms, Path()) if source == t.SOL else FlashInferProblem(*terms)


def read_by_adapter(source, recording):
    lines = (FOLDERS[source] / recording).read_text().splitlines()
    return problem_of(source, lines).read_report(traces.harness_output(lines))


def result_of(problem, lines, file):
    """Writes what the adapter makes of these traces once the referee has borne them out."""
    file.write_text(problem.write_result(problem.read_report(traces.harness_output(lines))))
    return file


def verified_lane(folder, source):
    """A verified run on the hardware that the recordings name, with a request open. None of them is a pass."""
    trace = json.loads((FOLDERS[source] / "wrong.jsonl").read_text().splitlines()[0])
    machine = m.environment(product=trace["evaluation"]["environment"]["hardware"], architecture="unknown")
    cases = [json.loads(line)["workload"] for line in (FOLDERS[source] / "wrong.jsonl").read_text().splitlines()]
    run = t.sol_run(cases, environment=machine) if source == t.SOL else t.trace_run(cases[0], environment=machine)
    lane = Lane(folder / "lane", run)
    (folder / "samples").write_text("5 us")
    lane.request()
    lane.work(replay(folder / "samples"))
    assert lane.level == "verified"
    lane.request()
    return lane


def declined(command, manifests, folder, **variables):
    """The answer of an adapter that measured nothing."""
    answer = run_adapter(command, manifests, folder, **variables)
    assert (answer.code, answer.result) == (75, None)
    assert not any(str(folder) in note for note in answer.notes)
    return answer
