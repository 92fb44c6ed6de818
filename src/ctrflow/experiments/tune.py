"""Search the settings with Optuna, or sweep one of them. Only validation rows are looked at."""

import time
from collections.abc import Callable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages.journal import JournalFileBackend

from ctrflow.config.loading import Key, changed, parse_key
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.files import file_hash, fingerprint, write_json
from ctrflow.models.architecture import WIRINGS
from ctrflow.orchestration.pipeline import bring_up_to
from ctrflow.report.plots import save, sweep_plot
from ctrflow.stages.train import load_job
from ctrflow.training.loop import Record
from ctrflow.training.planning import Plan, first_plan, follow

# The paper's own sweeps.
SWEEPS: dict[str, tuple[str, list[Any]]] = {
    "activation": ("model.activation", ["relu", "tanh"]),
    "dropout": ("model.dropout", [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]),
    "width": ("model.hidden", [[width] * 3 for width in (100, 200, 400, 800)]),
    "depth": ("model.hidden", [[400] * depth for depth in (1, 3, 5, 7)]),
    "shape": ("model.hidden", [[200, 200, 200], [100, 200, 300], [300, 200, 100], [150, 300, 150]]),
}
_MODEL_KEYS = ("embedding_dim", "hidden", "dropout", "batch_norm")


def _space(start: Plan) -> dict[str, BaseDistribution]:
    def around(key: str, factor: float) -> BaseDistribution:
        return FloatDistribution(start[key] / factor, start[key] * factor, log=True)

    def among(key: str, *choices: Any) -> BaseDistribution:
        return CategoricalDistribution(list(dict.fromkeys([start[key], *choices])))

    space = {"learning_rate": around("learning_rate", 4), "table_learning_rate": around("table_learning_rate", 5)}
    space["table_decay"] = around("table_decay", 8) if start["table_decay"] else among("table_decay", 0.1, 0.3, 1.0)
    if start["name"] != "lr":
        space["embedding_dim"] = among("embedding_dim", 6, 10, 16, 32)
    if WIRINGS[start["name"]].deep:
        space["dropout"] = FloatDistribution(0, max(0.5, start["dropout"]))
        space |= {
            "batch_norm": among("batch_norm", True, False),
            "hidden": among("hidden", "64-32", "256-128", "400-400-400"),
        }
    return space


def _as_plan(params: dict[str, Any]) -> Plan:
    return params | ({"hidden": tuple(map(int, params["hidden"].split("-")))} if "hidden" in params else {})


def tune(project: Project, seconds: float, trials: int | None, say: Callable[[str], None]) -> dict[Key, Any]:
    """Returns the best settings so far. A study of the same data and starting settings is resumed."""
    bring_up_to(project, "encode")
    job, settings = load_job(project, warm=False), project.settings
    plan = first_plan(job, settings.model, settings.train)
    start = plan | {"hidden": "-".join(map(str, plan["hidden"]))}
    space, deadline = _space(start), time.monotonic() + seconds
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal = JournalFileBackend(str(project.state / "tune.log"))
    name = fingerprint(
        plan, [file_hash(path) for path in (project.validated, project.encoded / "info.json", project.code / "train")]
    )
    study = optuna.create_study(
        study_name=name, storage=optuna.storages.JournalStorage(journal), load_if_exists=True,
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=3),
    )  # fmt: skip
    # A seed that moves with the trial count, or a resumed study would repeat its first trials.
    study.sampler = optuna.samplers.TPESampler(seed=settings.train.seed + len(study.trials), n_startup_trials=6)

    def finished() -> bool:
        return any(trial.state == optuna.trial.TrialState.COMPLETE for trial in study.trials)

    if not finished():
        study.enqueue_trial({key: start[key] for key in space})
    limit = len(study.trials) + trials - (not finished()) if trials else float("inf")
    while not finished() or (time.monotonic() < deadline and len(study.trials) < limit):
        trial, may_stop = study.ask(space), finished()

        def on_check(record: Record, trial: optuna.Trial = trial, may_stop: bool = may_stop) -> None:
            trial.report(record.best["valid_logloss"], len(record.history))
            if may_stop and (trial.should_prune() or time.monotonic() > deadline):
                raise optuna.TrialPruned

        try:
            loss = follow(job, plan | _as_plan(trial.params), on_check).record.best["valid_logloss"]
        except (optuna.TrialPruned, UsageError):  # The second is a trial that diverged or does not fit.
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            if not may_stop:
                raise
            say(f"Trial {trial.number}: pruned")
        else:
            study.tell(trial, loss)
            say(f"Trial {trial.number}: validation logloss {loss:.5f}; the best is {study.best_value:.5f}")
    best = {key: list(value) if key == "hidden" else value for key, value in _as_plan(study.best_params).items()}
    write_json(project.report("tune"), {"trials": len(study.trials), "valid_logloss": study.best_value, "best": best})
    return {("model" if key in _MODEL_KEYS else "train", key): value for key, value in best.items()}


def sweep(project: Project, setting: str, values: list[Any] | None, say: Callable[[str], None]) -> dict[Key, Any]:
    dotted, usual = SWEEPS.get(setting) or next((pair for pair in SWEEPS.values() if pair[0] == setting), (setting, []))
    key, values = parse_key(dotted), values or usual
    if key[0] not in ("model", "train") or not values:
        raise UsageError(f"--sweep takes one of {', '.join(SWEEPS)}, or a key under model or train with --values.")
    variants = [changed(project.settings, {key: value}) for value in values]
    bring_up_to(project, "encode")
    job, points = load_job(project, warm=False), []
    for value, settings in zip(values, variants, strict=True):
        best = follow(job, first_plan(job, settings.model, settings.train)).record.best
        points.append({"value": value, "auc": best["valid_auc"], "logloss": best["valid_logloss"]})
        say(f"{dotted} = {value}: validation AUC {best['valid_auc']:.4f}, logloss {best['valid_logloss']:.4f}")
    write_json(project.report("sweep"), {"setting": dotted, "points": points})
    save(sweep_plot(dotted, points), project.reports / "sweep.png")
    return {key: min(points, key=lambda point: point["logloss"])["value"]}
