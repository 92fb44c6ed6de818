"""What both protocols ask of a worker: score these candidates with the model that is being served."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctrflow.data.in_memory import Columns
from ctrflow.data.names import plain_name
from ctrflow.errors import CtrflowError, DataError
from ctrflow.layout import Array
from ctrflow.scoring.output import PROBABILITY
from ctrflow.scoring.scorer import Scorer
from ctrflow.serving.candidates import Candidates
from ctrflow.serving.columns import refusal_for
from ctrflow.serving.drift import DriftSample
from ctrflow.serving.following import Publication
from ctrflow.serving.messages import Refusal
from ctrflow.serving.metrics import Metrics
from ctrflow.serving.options import ServerOptions
from ctrflow.serving.score_log import IMPRESSION_ID, ScoreLog, label_impressions


@dataclass
class ServedModel:
    publication: Publication
    scorer: Scorer
    drift: DriftSample
    id_columns: frozenset[str]

    @classmethod
    def load(cls, publication: Publication, runtime: Path) -> "ServedModel":
        scorer = publication.load(runtime)
        id_columns = frozenset(map(plain_name, scorer.reader.schema.names("text")))
        return cls(publication, scorer, DriftSample(scorer, publication.folder(runtime)), id_columns)

    def score(self, candidates: Candidates) -> dict[str, Array]:
        rows = Columns(candidates.rows) if isinstance(candidates.rows, dict) else candidates.rows
        return self.scorer.score_all(rows, context=candidates.context, allow_drift=True)

    def warm_up(self, candidates: Candidates) -> None:
        """The first request of its form has the side tables' items encoded, for which no caller should wait."""
        with suppress(CtrflowError):
            self.score(candidates)


@dataclass(slots=True)
class Answer:
    scores: dict[str, Array]
    """The click's `probability`, and those of any other labels."""
    version: int | str
    index: Array | None = None
    """With a top k: each probability's row in the request."""
    impression_id: list[str] | None = None


class Service:
    def __init__(self, options: ServerOptions, model: ServedModel) -> None:
        self.options = options
        # It is replaced only between requests, so no answer mixes two models.
        self.model = model
        self.latest: Candidates | None = None
        """Of the last request that was scored."""
        self.metrics = Metrics()
        self.log = ScoreLog(options.log, options.log_seconds) if options.log else None

    def score(self, candidates: Candidates, top: int | None) -> Answer:
        candidates.check_size()
        if self.log and IMPRESSION_ID in candidates.context:
            message = f"Each row needs an '{IMPRESSION_ID}' of its own. Send it in the rows, or leave it to the server."
            raise Refusal(422, message, column=IMPRESSION_ID)
        answer = Answer(self._probabilities(candidates), self.model.publication.version)
        if top is not None:
            # Stable, so that of two equal rows the earlier comes first.
            answer.index = np.argsort(-answer.scores[PROBABILITY], kind="stable")[:top]
            answer.scores = {name: scores[answer.index] for name, scores in answer.scores.items()}
        if self.log:
            answer.impression_id = self._write_log(self.log, candidates, answer)
        return answer

    def _probabilities(self, candidates: Candidates) -> dict[str, Array]:
        if not len(candidates):
            return {name: np.empty(0, np.float32) for name in self.model.scorer.outputs}
        scorer = self.model.scorer
        if not self.model.id_columns.isdisjoint(map(plain_name, candidates.names_with_lists())):
            # The scorer would read the list as the text of one unknown id.
            raise refusal_for(scorer, candidates, DataError("A column of single ids holds a list. Send one id a row."))
        try:
            probabilities = self.model.score(candidates)
        except CtrflowError as error:
            raise refusal_for(scorer, candidates, error) from None
        self.latest = candidates
        self.model.drift.take(candidates)
        self.metrics.rows.inc(len(probabilities[PROBABILITY]))
        self.metrics.expected_clicks.inc(float(probabilities[PROBABILITY].sum()))
        return probabilities

    def _write_log(self, log: ScoreLog, candidates: Candidates, answer: Answer) -> list[str]:
        """Rows outside the top k are never shown, and would be learnt as ads that nobody clicked."""
        records = candidates.records(range(len(candidates)) if answer.index is None else answer.index.tolist())
        columns = tuple(self.model.scorer.reader.schema.names())
        ids = label_impressions(records, answer.scores[PROBABILITY].tolist(), answer.version, columns)
        if records and not log.write(records):
            self.metrics.unlogged_rows.inc(len(records))
        return ids
