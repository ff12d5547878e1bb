"""Made-up runs for a report, and its page as a browser would parse it."""

import json
from html.parser import HTMLParser
from pathlib import Path

import yaml

HOSTILE = "<img src=x onerror=alert(1)> & $x^$ {{ 7 }}"


def write_run(folder, scores, seed=0, **algo):
    Path(folder).mkdir(parents=True)
    config = {"seed": seed, "env": {"id": "Maze-v0"}, "algo": {"name": "ppo"} | algo}
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
    rows = [
        {"steps": 100 * at, "seconds": at, "score": score, f"info/{HOSTILE}": 1, "time/update": 0.25}
        for at, score in enumerate(scores, 1)
    ]
    Path(folder, "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"steps": 1')


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src")) and value[0] != "#"]

    def handle_data(self, text):
        self.texts.append(text.strip())
