"""The commands about back ends and their jobs."""

from dataclasses import asdict
from pathlib import Path

import click

from qkern.cli.options import as_json
from qkern.cli.output import print_json, print_table


@click.command()
@as_json
def backends(as_json: bool) -> None:
    """List the back ends, and what each one lacks."""
    from qkern.backend import list_backends

    plugins = dict(sorted(list_backends().items()))
    if as_json:
        print_json({name: asdict(plugin) for name, plugin in plugins.items()})
        return
    rows = []
    for name, plugin in plugins.items():
        devices = ", ".join(f"{name}:{device.removeprefix(f'{name}:')}" for device in plugin.devices)
        lines = filter(None, [plugin.summary, devices, plugin.problem])
        rows += [["" if number else name, line] for number, line in enumerate(lines)] or [[name, ""]]
    print_table(rows)


@click.command()
@click.argument("action", type=click.Choice(["list", "cancel"]), default="list")
@click.argument("keys", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Cancel every unfinished job.")
@click.option("--journal", type=click.Path(dir_okay=False, path_type=Path), help="By default, remote devices' own.")
@as_json
def jobs(action: str, keys: tuple[str, ...], everything: bool, journal: Path | None, as_json: bool) -> None:
    """List the jobs in a journal, or cancel them by key or handle. Results that have arrived are kept."""
    if (action == "cancel") != (bool(keys) or everything) or (keys and everything):
        raise click.UsageError("use `qkern jobs`, `qkern jobs cancel KEY...` or `qkern jobs cancel --all`")
    from qkern.runtime import cancel_jobs, list_jobs

    found = [asdict(job) for job in (list_jobs(journal) if action == "list" else cancel_jobs(journal, keys or None))]
    if as_json:
        print_json(found)
    elif found:
        print_table([list(found[0]), *(["" if value is None else value for value in job.values()] for job in found)])
    else:
        click.echo("no jobs" if action == "list" else "no unfinished jobs")
