"""The few calls into Great Expectations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations import Expectation

from ctrflow.errors import UsageError


@dataclass(frozen=True)
class Outcome:
    """Of one expectation, on one frame."""

    success: bool
    selected: int
    """The rows that its condition selects."""
    judged: int
    """Of those, the rows that it does not pass over as missing."""
    unexpected: int
    examples: list[Any]
    """The first unexpected values."""
    places: list[int]
    """The first unexpected rows."""


class Judge:
    def __init__(self) -> None:
        self._context = gx.get_context(mode="ephemeral")
        self._context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = self._context.data_sources.add_pandas("ctrflow").add_dataframe_asset("rows")
        self._batch = asset.add_batch_definition_whole_dataframe("all")

    def run(self, frame: pd.DataFrame, expectations: Sequence[Expectation], with_places: bool = False) -> list[Outcome]:
        """One outcome for each expectation, in order."""
        # Great Expectations returns its results in an order of its own.
        numbered = [
            expectation.copy(update={"meta": {"number": number}}) for number, expectation in enumerate(expectations)
        ]
        batch = self._batch.get_batch({"dataframe": frame})
        suite = gx.ExpectationSuite("ctrflow", numbered)
        results: list[Any] = batch.validate(suite, result_format="SUMMARY" if with_places else "BASIC").results
        results.sort(key=lambda result: result.expectation_config.meta["number"])
        return [_outcome(result, len(frame)) for result in results]


def _outcome(result: Any, rows: int) -> Outcome:
    _refuse_if_raised(result)
    details = result.result
    selected = details.get("element_count", rows)
    judged = selected - (details.get("missing_count") or 0)
    return Outcome(
        success=bool(result.success),
        selected=selected,
        judged=judged,
        unexpected=details.get("unexpected_count", 0 if result.success else judged),
        examples=details.get("partial_unexpected_list", []),
        places=details.get("partial_unexpected_index_list", []),
    )


def _refuse_if_raised(result: Any) -> None:
    # The exception is described either at the top or under the name of the metric that raised it.
    for info in (result.exception_info, *result.exception_info.values()):
        if hasattr(info, "get") and info.get("raised_exception"):
            config = result.expectation_config
            column = config.kwargs.get("column", "its columns")
            raise UsageError(
                f"validate.expectations: {config.type} could not run on {column}: {info['exception_message']}"
            )
