"""Model folders with user code, as tests need them."""

import shutil
import tarfile
import textwrap


def write_files(folder, files):
    """Write each text of `files`, dedented, at its relative path."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def with_script(model, folder, script):
    shutil.copytree(model, folder)
    return write_files(folder, {"code/inference.py": script})


def pack_tar(folder, file):
    with tarfile.open(file, "w:gz") as archive:
        archive.add(folder, ".")
    return file
