"""A generated ad log with a user table, an item table and two outcomes, and the same features in plain Polars."""

import numpy as np
import polars as pl
from sklearn.utils import murmurhash3_32

SCHEMA = """
joins = [
    { name = "users", path = "users.parquet", on = "user" },
    { name = "items", path = "items.csv", on = "item", key = "sku" },
]
columns = [
    { name = "time", role = "keep", type = "timestamp" },
    { name = "user", role = "categorical", type = "integer" },
    { name = "item", role = "categorical", type = "string" },
    { name = "click", role = "label" },
    { name = "purchase", role = "label" },
    { name = "url", role = "categorical", type = "string", hash = 50 },
    { name = "balance", role = "dense", transform = "signed_log1p" },
    { name = "country", role = "categorical", type = "string", from = "users" },
    { name = "age", role = "categorical", type = "float", from = "users", buckets = 8 },
    { name = "tags", role = "categorical", type = "integer", from = "users", max_length = 3 },
    { name = "price", role = "dense", from = "items", transform = "standard" },
    { name = "text", role = "dense", from = "items", size = 4, transform = "none" },
    { name = "local", role = "categorical", type = "integer", sql = "country = 'de' AND price < 20" },
]
"""


def write(folder, rows=3000, users=300, items=80, seed=0):
    """A tenth of the log's users and items are in no table. Clicks follow the vector, and purchases the price too."""
    draw = np.random.default_rng(seed)
    vectors = draw.normal(size=(items, 4)).round(3)
    prices = draw.lognormal(3, 0.6, items).round(2)
    people = pl.DataFrame(
        {
            "user": np.arange(users) * 7,
            "country": draw.choice(["de", "fr", "côte", ""], users),
            "age": np.where(draw.random(users) < 0.2, np.nan, draw.integers(18, 80, users) + 0.5),
            "tags": [draw.integers(9, size=size).tolist() for size in draw.integers(4, size=users)],
            "unused": 1,
        }
    )
    things = pl.DataFrame({"sku": [f"s{n}" for n in range(items)], "price": prices, "text": map(str, vectors.tolist())})
    item = draw.integers(items, size=rows)
    click = draw.random(rows) < 1 / (1 + np.exp(-3 * vectors[item, 0]))
    log = pl.DataFrame(
        {
            "time": 1_700_000_000_000 + np.arange(rows) * 1234,
            "user": draw.integers(users, size=rows) * 7,
            "item": things["sku"].gather(item),
            "click": click.astype(int),
            "purchase": (click & (prices[item] < 20)).astype(int),
            "url": [f"https://shop.example/{'é' * (n % 3)}{n}" for n in draw.integers(10**6, size=rows)],
            "balance": draw.normal(0, 100, rows).round(1),
        }
    )
    folder.mkdir(exist_ok=True)
    people[users // 10 :].write_parquet(folder / "users.parquet")
    things[items // 10 :].write_csv(folder / "items.csv")
    log.write_csv(folder / "log.csv")
    (folder / "schema.toml").write_text(SCHEMA)
    return folder / "log.csv", folder / "schema.toml"


def reference(folder, train_rows, edges):
    """The dense values, and the raw values that the ids stand for."""
    users = pl.read_parquet(folder / "users.parquet").with_columns(pl.col("age").fill_nan(None))
    items = pl.read_csv(folder / "items.csv").with_columns(pl.col("text").str.json_decode(pl.List(pl.Float64)))
    log = pl.read_csv(folder / "log.csv").join(users, on="user", how="left", maintain_order="left")
    log = log.join(items, left_on="item", right_on="sku", how="left", maintain_order="left")
    price = log["price"][:train_rows]
    country = pl.col("country").replace("", None)
    balance = pl.col("balance")
    return log.select(
        pl.from_epoch("time", "ms").dt.cast_time_unit("us").dt.replace_time_zone("UTC"),
        "user",
        "item",
        "purchase",
        country,
        *(pl.col("text").list.get(n).fill_null(0).alias(f"text_{n}") for n in range(4)),
        label="click",
        url=pl.col("url").map_elements(lambda url: murmurhash3_32(url, positive=True) % 50, pl.Int64),
        balance=balance.sign() * balance.abs().log1p(),
        age=sum((pl.col("age") >= edge).cast(pl.Int64) for edge in edges),
        tags=pl.col("tags").fill_null([]),
        price=((pl.col("price") - price.mean()) / price.std(ddof=0)).fill_null(0),
        local=((country == "de") & (pl.col("price") < 20)).cast(pl.Int64),
    )
