"""The verdicts and wording that depend on how ranks ended, which a record does not hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from shardcheck._core.errors import Inconclusive, RankError
from shardcheck._core.program import trace
from shardcheck._core.report import Report
from shardcheck._launch.job import Job, Outcome
from shardcheck._record.files import rank_files

# What `compare` says of its own options, or of calls that `trace` has already matched.
VERIFY_WORDS: dict[object, str] = {
    "To compare only what both hold, add --common.": "Name those in `rename`, `place` or `skip`.",
    "not compared, as the numbers of ranks differ: the calls": "the ranks agree in their calls",
    " and 0 calls": "",
}


def reworded(report: Report, words: Mapping[object, str]) -> Report:
    text = report.text
    for old, new in words.items():
        text = text.replace(str(old), new)
    return dataclasses.replace(report, text=text)


def require_ends(job: Job, ranks: Sequence[int], outcomes: Mapping[int, Outcome], who: str) -> None:
    """Raise unless every rank has run to its end. A rank that only lost a peer is blamed last."""
    __tracebackhide__ = True
    for outcome in sorted(outcomes.values(), key=lambda outcome: outcome.lost_a_peer):
        if outcome.is_inconclusive:
            raise Inconclusive(outcome.failure)
        if outcome.failure:
            raise RankError(f"{who}, {outcome.failure}")
    if unfinished := [rank for rank in ranks if rank not in outcomes]:
        raise Inconclusive(
            f"{who}, rank {unfinished[0]} made no call and no step in {job.timeout:g} s, and no "
            "other rank is seen to hold it up; if it is only slow, raise `timeout`"
        )


def fault_in_calls(job: Job, outcomes: Mapping[int, Outcome]) -> Report | None:
    """A mismatch may crash a rank, but a rank that crashes by itself is no hang."""
    if not rank_files(job.record):
        return None
    report = trace(job.record)
    has_crash = any(outcome.failure and not outcome.lost_a_peer for outcome in outcomes.values())
    if report.status == "fail" and (report.findings[0].kind == "mismatch" or not has_crash):
        return report
    return None


def require_no_omission(report: Report, outcomes: Mapping[int, Outcome], who: str) -> None:
    """A fault stands whatever was left out of the record, but a pass does not."""
    __tracebackhide__ = True
    if report.status not in ("pass", "inconclusive"):
        return
    for rank, outcome in sorted(outcomes.items()):
        if outcome.omissions:
            also = f"\n{report}" if report.status == "inconclusive" else ""
            raise Inconclusive(f"{who}, rank {rank} {outcome.omissions[0]}{also}")
