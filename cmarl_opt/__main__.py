"""The `cmarl-opt` process."""

import atexit
import gc


def main() -> None:
    # Loading libraries makes many objects that live to the end. Scanning them over and over,
    # and once more on the way out, would take a quarter of a small solve's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from ._cli.app import run

    run()


if __name__ == "__main__":
    main()
