"""Shows editors and type checkers where `mentee.core`, `mentee.actors` and the rest lie in a checkout.

Those tools resolve an import by its path, and the folders are beside `mentee/` rather than inside it. So this writes
a stub for each module, which only re-exports the real one. "Go to definition" then follows it to the real file.

    python scripts/write_stubs.py [FOLDER]

By default the stubs go into this Python's site-packages. `make run`, `make test` and `make lint` keep them up to date.
"""

import shutil
import sys
import sysconfig
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def write_stubs(site_packages: Path) -> None:
    stubs = site_packages / "mentee-stubs"
    shutil.rmtree(stubs, ignore_errors=True)
    stubs.mkdir(parents=True)
    # PEP 561: whatever has no stub here is looked up in the package itself.
    (stubs / "py.typed").write_text("partial\n")
    shutil.copyfile(ROOT / "mentee" / "__init__.py", stubs / "__init__.pyi")
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    for folder in set(folders) - {"mentee"}:
        for source in (ROOT / folder).rglob("*.py"):
            path = source.relative_to(ROOT).with_suffix(".pyi")
            module = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
            (stubs / path).parent.mkdir(parents=True, exist_ok=True)
            (stubs / path).write_text(f"from {module} import *\n")


if __name__ == "__main__":
    write_stubs(Path(sys.argv[1] if len(sys.argv) > 1 else sysconfig.get_path("purelib")))
