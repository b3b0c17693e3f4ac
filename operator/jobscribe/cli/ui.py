"""`jobscribe ui`."""

import click

from jobscribe.errors import UserError


@click.command("ui", short_help="Not in this version.")
def command() -> None:
    """Not in this version."""
    raise UserError("This version of jobscribe has no `ui`.")
