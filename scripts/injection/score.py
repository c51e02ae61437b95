"""Holds each run's first diagnosis against what was injected."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from scripts.racing.markdown_tables import table

LEAST_RIGHT, MOST_WRONG = 0.9, 0.03
CALM_RUNS_FOR_A_FALSE_ALARM = 20


def is_witnessed(trial: Any, first: Any) -> bool:
    """Whether a JVM's own log or the script's clock shows a pause where the diagnosis has one."""
    own = trial["pauses"].get(str(first["node"]), []) if first["cause"] == "broker_pause" else []
    spans = own + trial["machine_stalls"] if first["cause"] in {"broker_pause", "generator"} else []
    return any(start <= told[1] and told[0] <= end for start, end in spans for told in first["spans_s"])


def judge(trial: Any, result: Any) -> tuple[str, str]:
    """What the run said, and whether that is right, wrong or unknown."""
    first = next(iter(result["diagnosis"] or []), None)
    said = first["cause"] if first else "calm"
    if trial["cause"] is None:
        if first and said != "unknown" and is_witnessed(trial, first):
            return f"{said}, witnessed", "right"
        return said, {"calm": "right", "unknown": "unknown"}.get(said, "wrong")
    if first is None or said == "unknown":
        return said, "unknown"
    # A fault of the whole cluster, or of the client, has to be pinned on no node.
    if said == trial["cause"] and first["node"] != trial["node"]:
        return f"{said}, another node", "wrong"
    return said, "right" if said == trial["cause"] else "wrong"


def report(folder: Path) -> tuple[str, bool]:
    """The confusion matrix of each driver, and whether the native driver's meets the bounds."""
    trials = [json.loads(line) for line in (folder / "trials.jsonl").read_text().splitlines()]
    judged = [(trial, *judge(trial, json.loads((folder / trial["result"]).read_text()))) for trial in trials]
    parts, is_met = [], True
    for driver in sorted({trial["driver"] for trial in trials}):
        own = [one for one in judged if one[0]["driver"] == driver]
        rows = []
        for fault in dict.fromkeys(trial["fault"] for trial, _, _ in own):
            said = Counter(said for trial, said, _ in own if trial["fault"] == fault)
            rows.append([fault, ", ".join(f"{count} `{name}`" for name, count in said.most_common())])
        faulty = Counter(verdict for trial, _, verdict in own if trial["cause"])
        calm = Counter(verdict for trial, _, verdict in own if not trial["cause"])
        parts.append(
            f"{driver}\n\n{table(['Injected', 'First diagnosis'], sorted(rows))}\n\n"
            f"With a fault: {faulty['right']} right, {faulty['wrong']} wrong and {faulty['unknown']} unknown. "
            f"With none: {calm['wrong']} of {calm.total()} named a cause that no witness saw."
        )
        if driver == "native":
            is_met = faulty["right"] >= LEAST_RIGHT * faulty.total() and faulty["wrong"] <= MOST_WRONG * faulty.total()
            is_met &= calm["wrong"] <= calm.total() // CALM_RUNS_FOR_A_FALSE_ALARM
    return "\n\n".join(parts), is_met
