"""Writes docs/reference.md from the commands' own help. A test checks that it is current."""

from pathlib import Path

import click

from prepare.commands.group import dsprep

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"


def page() -> str:
    root = click.Context(dsprep, info_name="dsprep", terminal_width=100, **dsprep.context_settings)
    sections = [
        "# Command reference\n\nEach command's `--help`. `make docs` writes this page.\n",
        f"```\n{dsprep.get_help(root)}\n```\n",
    ]
    for name in dsprep.list_commands(root):
        command = dsprep.get_command(root, name)
        context = click.Context(command, root, name, **command.context_settings)
        sections.append(f"## {name}\n\n```\n{command.get_help(context)}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
