"""Files of any size for timing the commands. No learner or reader was tuned on them."""

from datetime import date

import numpy as np
import polars as pl

from benchmarks import shapes

MONTHS, NUMBERS = 5, 16
REGIONS = [f"region {k}" for k in range(12)]
STATE = "[state]\nregion = 'category'\n" + "".join(f"x{j} = 'number'\n" for j in range(NUMBERS))
ACCOUNTS = f"gamma = 0.9\nactions = ['none', 'mail', 'call', 'visit']\n{STATE}"
LOG = "[log]\nepisode = 'account'\ntime = 'month'\nends = 'cut'\n"
PROBLEMS = {
    "accounts": ACCOUNTS + LOG,
    "shifted": f"{ACCOUNTS}last = 'number'\n{LOG}reward = 'LEAD(x0) - x0'\nstate.last = 'LAG(x1)'",
    "stages": f"horizon = 2\n{STATE}first = 'category'\n[[log.stages]]\naction = 'action'\n"
    "[[log.stages]]\naction = 'then'\nstate = { first = 'action' }",
    "labels": "gamma = 0.9\n[state]\n" + "".join(f"x{j} = '0..3'\n" for j in range(NUMBERS)) + LOG,
}


def accounts(rows):
    """Five months of each account: 16 drifting numbers with gaps, of which three matter."""
    rng, count = np.random.default_rng(7), rows // MONTHS
    x, region, months = rng.normal(size=(count, NUMBERS)), rng.choice(REGIONS, count), []
    for month in range(MONTHS):
        action = (2 * (x[:, 1] + rng.normal(size=count) > 0)) + rng.integers(2, size=count)
        reward = x[:, 0] + action * (np.sin(2 * x[:, 2]) - 0.1) + rng.normal(size=count)
        shown = np.where(rng.random(x.shape) < 0.02, np.nan, x.round(4))
        columns = {"account": [f"A{i:07}" for i in range(count)], "region": region}
        columns |= {"month": date(2024, month + 1, 1), "reward": reward.round(2)}
        columns |= {"action": np.array(["none", "mail", "call", "visit"])[action]}
        months.append(pl.DataFrame(columns | {f"x{j}": shown[:, j] for j in range(NUMBERS)}))
        x = 0.8 * x + 0.6 * rng.normal(size=x.shape)
        x[:, 0] += 0.3 * action * np.sign(x[:, 1])
    return pl.concat(months).fill_nan(None).sort("account", "month")


def write_inputs(folder, rows):
    """Every file that the commands read: tables of this many rows, and models of as many states."""
    for name, text in PROBLEMS.items():
        (folder / f"{name}.toml").write_text(text)
    table = accounts(rows)
    table.write_csv(folder / "accounts.csv")
    table.write_json(folder / "accounts.json")
    table.write_ndjson(folder / "accounts.jsonl")
    table.write_excel(folder / "accounts.xlsx")
    people = table.drop("account", "month").with_columns(then=pl.col("action").reverse())
    people.write_csv(folder / "stages.csv")
    levels = (pl.col(r"^x\d+$").fill_null(0).floor().clip(-2, 1) + 2).cast(pl.Int8)
    table.with_columns(levels).write_csv(folder / "labels.csv")
    shapes.table(shapes.slippery_grid(rows)).write_csv(folder / "model.csv")
    dense = shapes.random_sparse(int(rows**0.5) * 4)
    arrays = {"Q": dense.transition.toarray().reshape(dense.size, 4, -1)}
    np.savez(folder / "model.npz", R=dense.reward.reshape(-1, 4), **arrays)
