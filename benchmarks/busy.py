"""How much of its speed the main job keeps on a machine that it shares: `python -m benchmarks.busy`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.rates import timed_run

JOB = "my-way-home stop.seconds=24"


def rate(seed: int = 0) -> float:
    return timed_run(f"{JOB} seed={seed}").rate()


def beside_a_busy_process() -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return rate()
        finally:
            busy.kill()


def main() -> None:
    quiet = rate()

    def show(name: str, figure: float) -> None:
        print(f"| {name} | {figure:,.0f} | {figure / quiet:.0%} |", flush=True)

    print("| The machine | Steps/s | Of the quiet rate |\n|---|---|---|")
    show("Quiet", quiet)
    show("With one busy process", beside_a_busy_process())
    with ThreadPoolExecutor(2) as pool:
        show("With a second such run: the slower of the two", min(pool.map(rate, range(2))))


if __name__ == "__main__":
    main()
