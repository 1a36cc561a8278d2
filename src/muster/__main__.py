"""The `muster` command."""

import gc


def main() -> None:
    # A command makes little garbage, and collecting during imports costs it a tenth of its time.
    gc.disable()
    from muster.cli.root import run_command_line

    run_command_line()


if __name__ == "__main__":
    main()
