"""Keeps copies of a run's demonstration files in its folder, where a resume might not find the originals."""

import shutil
from pathlib import Path

from mentee.cluster.ray.job_folder import is_scratch
from mentee.core.errors import MenteeError
from mentee.demos.formats.reader import find_files
from mentee.run.folder import RunFolder


def copy_into_run(sources: list[str], folder: RunFolder) -> list[str]:
    """Copy the files that a resume might not find into the run's folder, and return the sources as they then are.

    Those are all files if the run lies at a storage URI, and otherwise those in the working folder of a Ray job.
    """
    kept = folder.demonstrations.absolute()
    copied = []
    for source in sources:
        path = Path(source)
        if path.is_absolute() and not path.is_relative_to(kept) and (folder.is_remote or is_scratch(path)):
            copy = kept / f"{len(list(kept.glob('*'))) + 1}-{path.stem}"
            try:
                copy.mkdir(parents=True)
                for file in find_files(path):
                    copier = shutil.copytree if file.is_dir() else shutil.copyfile
                    copier(file, copy / file.name.lstrip("."))
            except OSError as error:
                raise MenteeError(f"Cannot copy {path} into {folder.location}: {error.strerror}.") from None
            source = str(copy)
        copied.append(source)
    return copied
