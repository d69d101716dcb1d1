import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"


def recordings(name):
    return [json.loads(line) for line in (DATA / f"{name}.jsonl").read_text().splitlines()]


def recording(name, about):
    (found,) = (each for each in recordings(name) if each["about"] == about)
    return found


def reasoning_cases():
    return json.loads((DATA / "reasoning-cases.json").read_text())


def report_case(name):
    cases = json.loads((DATA / "report-cases.json").read_text())
    return next(case for case in cases if case["name"] == name)
