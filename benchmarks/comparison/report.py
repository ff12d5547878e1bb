"""The results as a Markdown table."""

from statistics import median

from benchmarks.comparison.results import Results
from benchmarks.comparison.standings import Standing, fastest_peer, ratio, standings
from benchmarks.jobs import JOBS, RateJob

COLUMNS = ["Job", "Contestant", "Median", "Range", "Runs", "Against the fastest peer", "Default ÷ local", "Peak memory"]


def markdown(results: Results) -> str:
    rows = [COLUMNS, ["---"] * len(COLUMNS)]
    for job in JOBS.values():
        table = standings(results, job)
        local = next((standing for standing in table if standing.contestant.name == "mentee-local"), None)
        for standing in table:
            peak_bytes = max((run.peak_bytes for run in standing.runs), default=0)
            rows.append(
                [
                    job.title if standing is table[0] else "",
                    standing.contestant.title,
                    median_text(standing),
                    _range_text(standing),
                    _runs_text(standing),
                    ratio_text(standing, fastest_peer(table)),
                    _default_over_local(standing, local) if local and standing.contestant.name == "mentee" else "",
                    f"{peak_bytes / 1e9:.2f} GB" if peak_bytes else "",
                ]
            )
    legend = (
        f"Measured on {results.machine}. Times are for the whole process, and rates follow a warm-up. "
        "Against a peer, a ratio above 1 is faster. Default ÷ local is the default command's time on the same seeds, "
        "divided by that with `actors.count=0`. Memory is PSS, summed over all processes and sampled now and then."
    )
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", legend, ""])


def median_text(standing: Standing) -> str:
    if standing.median is not None:
        return f"{_number(standing.median)} {standing.job.unit}"
    return "failed" if standing.cap_seconds is None else f"not within {standing.cap_seconds:.0f} s"


def ratio_text(standing: Standing, rival: Standing | None) -> str:
    times = ratio(standing, rival)
    if rival is None or times is None:
        return ""
    return f"{'over ' if rival.median is None else ''}{times:.2f}\N{MULTIPLICATION SIGN}"


def _default_over_local(default: Standing, local: Standing) -> str:
    """The median over the seeds that both ran, since seeds differ far more than the two commands do."""
    figures = {run.seed: run.figure for run in default.runs if run.figure}
    ratios = [figures[run.seed] / run.figure for run in local.runs if run.figure and run.seed in figures]
    if not ratios:
        return ""
    times = 1 / median(ratios) if isinstance(default.job, RateJob) else median(ratios)
    return f"{times:.2f}\N{MULTIPLICATION SIGN}"


def _range_text(standing: Standing) -> str:
    figures = standing.figures
    return f"{_number(min(figures))} to {_number(max(figures))}" if len(figures) > 1 else ""


def _runs_text(standing: Standing) -> str:
    unfinished = {"capped": len(standing.runs) - len(standing.figures), "failed": standing.failures}
    notes = ", ".join(f"{count} {outcome}" for outcome, count in unfinished.items() if count)
    total = len(standing.runs) + standing.failures
    return f"{total} ({notes})" if notes else str(total)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
