"""The few calls into Great Expectations."""

from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations import Expectation

from ctrflow.errors import UsageError


class Judge:
    def __init__(self) -> None:
        self._context = gx.get_context(mode="ephemeral")
        self._context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = self._context.data_sources.add_pandas("ctrflow").add_dataframe_asset("rows")
        self._batch = asset.add_batch_definition_whole_dataframe("all")

    def run(self, frame: pd.DataFrame, expectations: list[Expectation], detail: str = "BASIC") -> list[dict[str, Any]]:
        """One result for each expectation, in order, with `success` among its keys."""
        numbered = [
            expectation.copy(update={"meta": {"number": number}}) for number, expectation in enumerate(expectations)
        ]
        suite = gx.ExpectationSuite("ctrflow", numbered)
        outcome = self._batch.get_batch({"dataframe": frame}).validate(suite, result_format=detail)
        results = {}
        for result in outcome.results:
            config: Any = result.expectation_config
            failures = [
                info for info in (result.exception_info, *result.exception_info.values()) if hasattr(info, "get")
            ]
            if message := next((info["exception_message"] for info in failures if info.get("raised_exception")), None):
                raise UsageError(
                    f"validate.expectations: {config.type} could not run on "
                    f"{config.kwargs.get('column', 'its columns')}: {message}"
                )
            results[config.meta["number"]] = {"success": result.success, **result.result}
        return [results[number] for number in range(len(expectations))]
