"""The entry point. It imports next to nothing first, so that Ctrl-C is handled from the start."""

import sys


def main() -> None:
    try:
        from tvmdoctor import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
