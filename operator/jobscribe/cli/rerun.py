"""`jobscribe rerun`."""

import click

from jobscribe.errors import UserError


@click.command("rerun", short_help="Not in this version.")
def command() -> None:
    """Not in this version."""
    raise UserError("This version of jobscribe has no `rerun`.")
