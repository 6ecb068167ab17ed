"""Runs the dsprep command from a checkout: `python cli.py --help`."""

from prepare.commands.main import main

if __name__ == "__main__":
    main()
