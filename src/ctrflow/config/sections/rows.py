"""What the rows must satisfy, and how they are split."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ctrflow.config.sections.base import Count, Name, NonNegative, Portion, Positive, Section, Share, setting


class Validate(Section):
    min_rows: Count = setting(100, "Fewest rows, over all files.")
    min_click_rate: Share = setting(0.00001, "Lowest click rate, over all files.")
    max_click_rate: Share = setting(0.999, "Highest click rate, over all files.")
    max_missing: dict[Name, Share] = setting({}, "Column to the highest share of missing values in a file.")
    ranges: dict[Name, Annotated[list[float | None], Field(min_length=2, max_length=2)]] = setting(
        {}, "Numeric column to [lowest, highest]."
    )
    allow_leaks: list[Name] = setting([], "Columns that may all but give the label away.")
    allow_copies: bool = setting(False, "Accept held-out rows that look like copies of training rows.")
    stop_on_broken_feed: bool = setting(True, "Stop when a new file is far from the champion's training data.")
    expectations: list[dict[str, Any]] = setting([], "Your own Great Expectations: `type`, then its arguments.")


class Split(Section):
    method: Literal["auto", "random", "time"] = setting("auto", "auto: your own files, else by time, else random.")
    valid: Portion = setting(0.1, "Share of the rows for validation.")
    test: Portion = setting(0.1, "Share of the rows for the test.")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = setting(0, "Seed of the random split, and of encode.keep_negatives.")
    key: Name | list[Name] | None = setting(
        None, "The column, or columns, whose rows a random split keeps together. null uses a row's content."
    )
    test_days: Positive | None = setting(None, "Test on this many last days, in place of a share.")
    train_days: Positive | None = setting(None, "Use only this many days before the test days.")
    label_delay_hours: NonNegative = setting(0.0, "Leave out the newest hours, whose labels have not settled.")
