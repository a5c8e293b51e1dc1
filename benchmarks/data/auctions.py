"""Nexmark's people, auctions and bids, from a seed, with the suite's proportions, hot keys and sizes.

Of every 50 events, one is a person, three are auctions and 46 are bids. They come in order, 10,000 a second, and cross
a midnight. Times are in microseconds where the suite has milliseconds, so that no result depends on a tie.
"""

from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.data.readings import labels

Columns = dict[str, np.ndarray | pa.Array]

SIDE_INPUT = {key: str(key) for key in range(10_000)}

_SECOND = 1_000_000
_START = int(datetime(2023, 11, 14, 23, 59, 45, tzinfo=UTC).timestamp()) * _SECOND
_CLOSING_TIME = int(datetime(2023, 11, 17, 12, tzinfo=UTC).timestamp()) * _SECOND
_CLOSING_RECORDS = 40  # Enough for one in each partition.

_ROUND, _AUCTIONS_A_ROUND = 50, 3
_FIRST_ID = 1000
_HOT_FOR = 100  # One in so many people or auctions is hot, until the next such one comes.
_ACTIVE_PEOPLE, _OPEN_AUCTIONS = 1000, 100
_LEAD = 10  # So many ids are in use before their own events have come.
_HOT_CHANNELS, _OTHER_CHANNELS = ["Google", "Facebook", "Baidu", "Apple"], 10_000


@lru_cache(1)
def events(count: int) -> dict[str, pa.Table]:
    """Returns the three streams by name. The first column of each is its key, and `closing` records are not in them."""
    draw, numbers = np.random.default_rng(1), np.arange(count)
    # A small data set is slower, so that it still fills several windows. Its auctions stay shorter than 10 s.
    step = _SECOND // min(max(count // 30, 400), 10_000)
    rounds, places = np.divmod(numbers, _ROUND)
    times = _START + step * numbers
    is_person, is_bid = places == 0, places > _AUCTIONS_A_ROUND
    is_auction = ~(is_person | is_bid)
    return {
        "person": pa.table(_people(draw, times[is_person])),
        "auction": pa.table(_auctions(draw, times[is_auction], rounds[is_auction], step)),
        "bid": pa.table(_bids(draw, times[is_bid], rounds[is_bid])),
    }


def with_closing(stream: pa.Table) -> pa.Table:
    """Adds records that are two days later, and so close every window. Their keys match nothing in another stream."""
    last = stream.slice(0, _CLOSING_RECORDS)
    key, numbers = stream.column_names[0], np.arange(len(last))
    last = last.set_column(0, key, pa.array(10**12 * stream.num_columns + numbers))
    if "seller" in last.column_names:
        last = last.set_column(last.column_names.index("seller"), "seller", pa.array(-numbers))
    last = last.set_column(1, "ts", pa.array(_CLOSING_TIME + numbers))
    return pa.concat_tables([stream, last])


def _people(draw: np.random.Generator, times: np.ndarray) -> Columns:
    count = len(times)
    return {
        "id": _FIRST_ID + np.arange(count),
        "ts": times,
        "name": _joined(" ", _letters(draw, count, 4, 6), _letters(draw, count, 5, 7)),
        "email": _joined("", _letters(draw, count, 3, 7), "@", _letters(draw, count, 3, 5), ".com"),
        "credit_card": _joined(" ", *(labels("{:04}", draw.integers(10_000, size=count)) for _ in range(4))),
        "city": labels("city-{}", draw.integers(10, size=count)),
        "state": pa.array(draw.choice(["AZ", "CA", "ID", "OR", "WA", "WY"], count)),
        "extra": _letters(draw, count, 110, 160),
    }


def _auctions(draw: np.random.Generator, times: np.ndarray, rounds: np.ndarray, step: int) -> Columns:
    count = len(times)
    initial_bids = _prices(draw, count)
    mean_length = step * _OPEN_AUCTIONS * _ROUND // _AUCTIONS_A_ROUND
    return {
        "id": _FIRST_ID + np.arange(count),
        "ts": times,
        "item_name": _letters(draw, count, 3, 20),
        "description": _letters(draw, count, 3, 100),
        "initial_bid": initial_bids,
        "reserve": initial_bids + _prices(draw, count),
        "expires": times + 1 + draw.integers(2 * mean_length, size=count),
        "seller": _ids(draw, rounds, _ACTIVE_PEOPLE, hot_share=0.75),
        "category": draw.integers(10, 15, count),
        "extra": _letters(draw, count, 310, 470),
    }


def _bids(draw: np.random.Generator, times: np.ndarray, rounds: np.ndarray) -> Columns:
    count, hot = len(times), len(_HOT_CHANNELS)
    names = pa.array([*_HOT_CHANNELS, *(f"channel-{number}" for number in range(_OTHER_CHANNELS))])
    ids = [f"&channel_id={n}" if n >= hot and draw.random() < 0.9 else "" for n in range(len(names))]
    folders = [_letters(draw, len(names), 3, 5) for _ in range(3)]
    urls = _joined("", _joined("/", "https://www.example.com", *folders, "item.htm?query=1"), pa.array(ids))
    channels = np.where(draw.random(count) < 0.5, draw.integers(hot, size=count), draw.integers(hot, len(names), count))
    return {
        "auction": _ids(draw, _AUCTIONS_A_ROUND * (rounds + 1) - 1, _OPEN_AUCTIONS, hot_share=0.5),
        "ts": times,
        "bidder": _ids(draw, rounds, _ACTIVE_PEOPLE, hot_share=0.75, hot_place=1),  # Not the hot seller.
        "price": _prices(draw, count),
        "channel": names.take(channels),
        "url": urls.take(channels),
        "extra": _letters(draw, count, 54, 82),
    }


def _ids(
    draw: np.random.Generator, newest: np.ndarray, active: int, hot_share: float, hot_place: int = 0
) -> np.ndarray:
    """Each is the hot one of its moment, or else any of the `active` newest or of the few that come next."""
    any_active = draw.integers(np.maximum(newest + 1 - active, 0), newest + 1 + _LEAD)
    hot = newest // _HOT_FOR * _HOT_FOR + hot_place
    return _FIRST_ID + np.where(draw.random(len(newest)) < hot_share, hot, any_active)


def _prices(draw: np.random.Generator, count: int) -> np.ndarray:
    """In cents, from a dollar to a million, with each power of ten as likely."""
    return np.round(10 ** draw.uniform(2, 8, count)).astype(np.int64)


def _letters(draw: np.random.Generator, count: int, fewest: int, most: int) -> pa.Array:
    offsets = np.cumsum([0, *draw.integers(fewest, most + 1, count)], dtype=np.int32)
    letters = draw.integers(ord("a"), ord("z") + 1, offsets[-1], dtype=np.uint8)
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(letters))


def _joined(separator: str, *parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator)
