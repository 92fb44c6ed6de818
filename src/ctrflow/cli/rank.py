"""`ctrflow rank`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import click

from ctrflow.bundle.loading import read_whole
from ctrflow.cli.options import LOCATION, address_option, device_option, model_option, ray_address
from ctrflow.errors import UsageError
from ctrflow.machine import lasting_objects
from ctrflow.storage.location import Location


@click.command()
@click.option("--users", metavar="FILE", required=True, help="A row for each user, with the time and other context.")
@click.option("--items", metavar="FILE", required=True, help="A row for each item of the catalogue.")
@click.option("--top", metavar="K", type=click.IntRange(1), required=True, help="How many items each user gets.")
@click.option("--out", "-o", type=LOCATION, required=True, help="A .csv, .tsv or .parquet file; - is standard output.")
@model_option
@click.option("--by", metavar="FORMULA", help="What to order by, such as 'probability * bid'. Default: probability.")
@click.option("--keep", metavar="COL", multiple=True, help="A column of either file to copy; may repeat.")
@click.option("--exclude", metavar="FILE", multiple=True, help="Pairs to leave out, such as a log; may repeat.")
@click.option("--allow-drift", is_flag=True, help="Rank even if a file looks broken.")
@device_option
@click.option("--engine", type=click.Choice(["local", "ray"]), default="local", help="ray shares out the users.")
@address_option
def rank(
    users: str,
    items: str,
    top: int,
    out: Location,
    model: Location | None,
    by: str | None,
    keep: tuple[str, ...],
    exclude: tuple[str, ...],
    allow_drift: bool,
    device: str,
    engine: str,
    address: str | None,
) -> None:
    """Write each user's top K items, with their rank and probability.

    A FILE may also be a folder or a glob. Each of the model's columns is in the users or in the items.

    \b
    Examples:
      ctrflow rank --users users.csv --items ads.csv --top 10 -o top.csv --keep user --keep ad
      ctrflow rank --users users.csv --items ads.csv --top 10 -o top.csv --keep user --keep ad --exclude data/log
      ctrflow rank --users users.csv --items ads.csv --top 10 -o top.csv --by 'probability + 5 * probability_like'
    """
    # The bundle's checksums are worked out while the libraries load.
    with lasting_objects(), ThreadPoolExecutor(1) as pool:
        opened = pool.submit(read_whole, model, lambda bundle: bundle)
        from ctrflow.data.sources import STANDARD_STREAM, list_files
        from ctrflow.progress import progress
        from ctrflow.scoring.ranking.files import Engine, RankOptions, on_threads, rank_files
        from ctrflow.scoring.scorer import Scorer

    cluster = ray_address(engine, address)
    run: Engine = on_threads
    if engine == "ray":
        from ctrflow.scoring.ranking.on_ray import on_ray

        run = partial(on_ray, cluster)
    if "-" in (users, items, *exclude):
        raise UsageError("rank reads files, not standard input. Write the rows to a file first.")
    scorer = read_whole(model, lambda bundle: Scorer(bundle, device), opened.result())
    options = RankOptions(top, list(dict.fromkeys(keep)), [list_files(pattern) for pattern in exclude], allow_drift, by)
    with progress("Ranking", unit="users") as advance:
        summary = rank_files(scorer, list_files(users), list_files(items), out, options, run, advance)

    summary.notes.extend(scorer.bundle.manifest.lineage.caveats)
    if not keep:
        summary.notes.append("The output names no user or item. Add their columns with --keep.")
    place = "standard output" if out == STANDARD_STREAM else out
    done = f"Ranked {summary.items:,} items for {summary.users:,} users, and wrote {summary.rows:,} rows to {place}."
    print(*summary.notes, done, sep="\n", file=sys.stderr)
