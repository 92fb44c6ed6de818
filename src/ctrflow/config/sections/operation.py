"""The gate, promotion, the report, and where and when runs happen."""

from typing import Annotated

from pydantic import Field

from ctrflow.config.sections.base import Count, Name, NonNegative, Positive, Section, Share, setting
from ctrflow.config.sections.data import PathOrUrl
from ctrflow.config.sections.more_labels import LabelGate


class Gate(Section):
    min_auc: Share = setting(0.52, "Lowest test AUC.")
    max_logloss: Positive | None = setting(None, "Highest test logloss.")
    max_normalized_entropy: Positive = setting(0.999, "Highest logloss, as a share of the average click rate's.")
    max_calibration_error: Positive = setting(
        0.25, "How far predicted over observed clicks may be from 1, beyond noise."
    )
    min_user_auc: Share | None = setting(None, "Lowest per-user AUC. It needs `report.user`.")
    min_ndcg: Share = setting(0.0, "With sampled negatives: the lowest test NDCG.")
    min_ndcg_over_popularity: NonNegative = setting(1.0, "The same, as a multiple of that of ranking by popularity.")
    significant: bool = setting(True, "The AUC must beat 0.5, or the NDCG popularity's, by three standard errors.")
    more_labels: dict[Name, LabelGate] = setting({}, "Own thresholds for data.more_labels: {like: {min_auc: 0.7}}.")

    def of_label(self, name: str) -> "Gate":
        """A logloss follows its label's rate, so the click's limit is not passed on."""
        own = self.more_labels.get(name, LabelGate()).model_dump(exclude_none=True)
        return self.model_copy(update={"max_logloss": None} | own)


class Promote(Section):
    auc_margin: NonNegative = setting(0.002, "A challenger must be surely no more than this worse in AUC.")
    logloss_margin: NonNegative = setting(0.005, "The same for logloss, as a share of the champion's.")
    ndcg_margin: NonNegative = setting(0.05, "With sampled negatives, in their place: the same for NDCG, as a share.")
    calibration_margin: NonNegative = setting(0.05, "How much further from 1 its predicted over observed may be.")
    slices: list[Name] = setting([], "Columns in whose common values it must not be clearly worse.")
    slice_margin: NonNegative = setting(0.01, "Clearly worse: by this share of the slice's logloss.")
    wait_for_approval: bool = setting(False, "A challenger that wins goes live only by `ctrflow promote`.")
    max_held_days: Count | None = setting(7, "The run fails once the challengers of this many days were all held.")
    max_decay: Share | None = setting(
        0.2, "The flow fails when, on a new day, the champion has lost this share of its test AUC above 0.5."
    )
    keep: Annotated[int, Field(ge=2)] = setting(5, "Versions that pruning keeps.")


class Report(Section):
    user: Name | None = setting(None, "The column for per-user AUC.")


class Schedule(Section):
    quiet_seconds: NonNegative = setting(30.0, "A file is ready when unchanged this long, or beside its marker.")
    inbox: PathOrUrl = setting("inbox", "Folder, or URL, of files to score.")
    outbox: PathOrUrl = setting("scores", "Folder, or URL, for their scores.")
    keep: list[Name] = setting([], "Columns to copy beside those scores.")


class Ray(Section):
    address: str | None = setting(None, "The cluster to join. null starts one on loopback.")
    workers: Count = setting(2, "Training workers.")
