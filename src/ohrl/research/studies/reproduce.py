"""Running the papers' experiments, and saying claim by claim what holds."""

import json
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import polars as pl

from ohrl.errors import require_known
from ohrl.files import PathLike, exclusive
from ohrl.options import check_count
from ohrl.pages.blocks import Block, Figure, Notes, Section
from ohrl.pages.page import Page
from ohrl.parallel import Workers
from ohrl.research.run_cache import clear_cache
from ohrl.research.studies.study import Study, StudyResult, StudySettings
from ohrl.tables.write import table_bytes
from ohrl.words import plural
from ohrl.workflows.results import require_no_edited_tables, write_tables

STUDIES = {
    **{f"h{k}": f"hierarchies:h{k}" if k != 6 else "divergence:h6" for k in range(1, 8)},
    **{f"ralp-{panel}": f"room:panel_{panel}" for panel in "abcde"},
}
"""Each claim's study, as `module:function` within `ohrl.research.studies`."""
GROUPS = {"hs-lspi": list(STUDIES)[:7], "ralp": list(STUDIES)[7:]}
"""A name for all the claims of each paper."""

_SOURCES = (
    "h1 to h7 are the hypotheses of Schwab and Ray 2017, “Offline reinforcement learning with task "
    "hierarchies”. ralp-a to ralp-e are the panels of Taylor, Geer and Piekut 2014. Each verdict "
    "follows from the measurements by the rule that its section states."
)
_QUICK = "This is a quick run, with few seeds and small budgets. Cite the verdicts of a full run."


@dataclass(frozen=True)
class Reproduction:
    """The findings, by the id of their claim. Print it for a summary."""

    findings: Mapping[str, StudyResult]
    quick: bool

    def claims(self) -> list[dict[str, str]]:
        """What `claims.json` holds."""
        return [
            {"id": name, "claim": found.claim, "measured": found.measured, "verdict": found.verdict}
            for name, found in self.findings.items()
        ]

    def headline(self) -> str:
        """How many claims have each verdict."""
        verdicts = [found.verdict for found in self.findings.values()]
        counts = [f"{v}: {verdicts.count(v)}" for v in ("holds", "does not hold", "unclear")]
        return f"{plural(len(verdicts), 'claim')} tested ({', '.join(counts)})."

    def __str__(self) -> str:
        lines = [
            textwrap.fill(found.claim, 100, initial_indent=start, subsequent_indent=" " * 23)
            for name, found in self.findings.items()
            for start in [f"{name:<8}{found.verdict:<15}"]
        ]
        return "\n".join([*lines, self.headline(), *[_QUICK] * self.quick])


def reproduce(
    studies: str | Iterable[str] = (),
    *,
    out: PathLike,
    quick: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    jobs: int = -1,
    scheduler: str | None = None,
) -> Reproduction:
    """Run the papers' experiments. The same call carries on after an interruption.

    Args:
        studies: Claims (`h1` to `h7`, `ralp-a` to `ralp-e`) or papers (`hs-lspi`, `ralp`).
            Default: all.
        out: A folder for `claims.json`, `report.html`, `figures/`, `tables/` and `runs/`.
        quick: Use few seeds and small budgets.
        seed: Seeds everything random.
        overwrite: Make again the runs that the folder keeps, and replace files that were edited.
        jobs: How many local processes to use; -1 means one for each core.
        scheduler: The address of a Dask scheduler, whose workers are used instead.
    """
    chosen, folder = _chosen([studies] if isinstance(studies, str) else list(studies)), Path(out)
    check_count("seed", seed, 0)
    settings = StudySettings(quick, seed, Workers(jobs=jobs, scheduler=scheduler), folder / "runs")
    if not overwrite:
        require_no_edited_tables(folder, ["claims.json"])
    with exclusive(folder / "claims.json"):
        if overwrite:
            clear_cache(settings.runs)
        result = Reproduction({name: study(settings) for name, study in chosen.items()}, quick)
        write_tables(folder, _files(result), overwrite)
    return result


def _chosen(names: list[str]) -> dict[str, Study]:
    """The study of each claim that is named, alone or by its paper; all if none is named."""
    require_known("study", names, [*STUDIES, *GROUPS])
    wanted = {claim for name in names for claim in GROUPS.get(name, [name])}
    return {
        name: resolve_name(f"ohrl.research.studies.{where}")
        for name, where in STUDIES.items()
        if name in wanted or not names
    }


def _files(result: Reproduction) -> dict[str, bytes]:
    texts = {"claims.json": json.dumps(result.claims(), indent=2) + "\n"}
    texts["report.html"] = _page(result).html()
    tables: dict[str, pl.DataFrame] = {}
    for name, found in result.findings.items():
        figures = [block for block in found.evidence if isinstance(block, Figure)]
        texts |= {f"figures/{name}-{k}.svg": each.svg for k, each in enumerate(figures, 1)}
        tables |= {f"tables/{name}-{title}.csv": each for title, each in found.tables.items()}
    files = {name: text.encode() for name, text in texts.items()}
    return files | {name: table_bytes(table, name) for name, table in tables.items()}


def _page(result: Reproduction) -> Page:
    sections = [
        Section(
            f"{name}: {found.verdict}",
            [
                f"Claim: {found.claim}",
                f"Rule: {found.rule}",
                f"Measured: {found.measured}",
                *found.evidence,
            ],
        )
        for name, found in result.findings.items()
    ]
    table = pl.DataFrame(result.claims()).select("id", "verdict", "claim")
    opening: list[Block] = [Notes([_QUICK] * result.quick), _SOURCES, table]
    return Page("ohrl reproduce", result.headline(), opening, sections)
