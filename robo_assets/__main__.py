"""The program `robo-assets`. It prepares the process before it imports the commands."""

import atexit
import gc
import os


def main() -> None:
    # Workers do the arithmetic. Here BLAS would only start a thread on every core, each spinning for a while.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage. Looking for it, then and at the exit, is a quarter of a short command.
    gc.disable()
    from robo_assets.cli import main as commands

    gc.freeze()
    gc.set_threshold(20_000)  # Dagster is imported later, and each full look through its objects takes 0.2 s.
    gc.enable()
    atexit.register(gc.freeze)
    commands.main()


if __name__ == "__main__":
    main()
