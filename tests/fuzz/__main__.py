"""`python -m tests.fuzz SECONDS [TARGET...]` shares the time between the targets. It needs atheris.

Inputs that reach new code are kept in build/fuzz/TARGET for the next run, and finds beside that folder.
"""

import logging
import subprocess
import sys

import atheris

from tests.support.system import ROOT

with atheris.instrument_imports(include=["mms", "python_multipart", "tarfile", "zipfile"]):
    from mms.payloads import table
    from tests.fuzz.seeds import SEEDS, WORDS
    from tests.fuzz.targets import TARGETS

    table.preload()

FOLDER = ROOT / "build" / "fuzz"


def fuzz(name, seconds):
    logging.disable()  # python-multipart logs every refusal
    corpus, words = FOLDER / name, FOLDER / "words"
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[name]):
        (corpus / f"seed-{index}").write_bytes(seed)
    words.write_text("".join('"\\x' + word.hex(" ").replace(" ", "\\x") + '"\n' for word in WORDS))
    options = {
        "max_total_time": seconds,
        "timeout": 2,
        "max_len": 8192,
        "dict": words,
        "artifact_prefix": f"{corpus}-",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    atheris.Setup([name, str(corpus), *(f"-{key}={value}" for key, value in options.items())], TARGETS[name])
    atheris.Fuzz()


def main(seconds, *names):
    if len(names) == 1:
        print(f"--- {names[0]}", flush=True)
        return fuzz(names[0], seconds)
    names = names or TARGETS
    # A process for each target, because libFuzzer saves a find as its process exits.
    command = [sys.executable, "-m", "tests.fuzz", str(max(1, int(seconds) // len(names)))]
    failed = [name for name in names if subprocess.call([*command, name], cwd=ROOT)]
    return f"Failed: {', '.join(failed)}. The inputs are in {FOLDER}." if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
